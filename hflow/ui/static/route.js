// A page's state lives in the address, after the #, so that Back and reloading keep it.

export function here() {
  const { pathname, searchParams } = new URL(`page://page${location.hash.slice(1) || "/"}`);
  const [, path = "", name = ""] = pathname.split("/");
  return { path, name: decodeURIComponent(name), params: Object.fromEntries(searchParams) };
}

export function queryOf(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const linkTo = (path, params = {}) => `#/${path}${queryOf(params)}`;

export function go(path, params) {
  location.hash = linkTo(path, params);
}
