// The frame around the pages, and the routing between them.

import { get } from "./api.js";
import { h } from "./dom.js";
import { PAGES } from "./pages/index.js";
import { toast } from "./parts/dialogs.js";
import { empty } from "./parts/blocks.js";
import { themeButton } from "./parts/theme.js";
import { here } from "./route.js";

const main = document.querySelector("main");
const tabs = PAGES.filter((page) => page.tab).map((page) =>
  h("a", { href: `#/${page.path}` }, page.tab),
);
let visit = new AbortController();
let shown = {};
/** How far down the list was when an episode was opened from it. */
let left = {};

/** The page that is showing stays until the next is ready, unless the path has changed. */
async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const { path, name, params } = here();
  const page = PAGES.find((each) => each.path === path && Boolean(each.named) === Boolean(name));
  for (const tab of tabs) tab.ariaCurrent = tab.hash === `#/${page?.under ?? path}` ? "page" : null;
  main.ariaBusy = "true";
  let content;
  try {
    if (!page) throw new Error("There is no such page.");
    content = await page.render({ name, params, signal });
  } catch (error) {
    content = empty("That did not work", error.message);
  }
  if (signal.aborted) return;
  const focused = document.activeElement;
  const place = `${path}/${name}?${params.page ?? 1}`;
  const isSamePage = shown.place === place;
  if (name && !shown.name) left = { hash: shown.hash, scrollY };
  main.replaceChildren(content);
  main.ariaBusy = null;
  document.title = `${main.querySelector("h1, h2")?.textContent} · hflow`;
  if (!isSamePage) scrollTo(0, shown.name && left.hash === location.hash ? left.scrollY : 0);
  shown = { place, name, hash: location.hash };
  if (focused.name) main.querySelector(`[name="${CSS.escape(focused.name)}"]`)?.focus();
}

document.querySelector("nav").append(...tabs);
themeButton(document.getElementById("theme"));
addEventListener("hashchange", show);
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name !== "AbortError") toast(event.reason.message, "bad");
});
show();

const { name, uri, author } = await get("workspace");
const workspace = document.getElementById("workspace");
workspace.title = `${uri}\nLabels are signed as ${author}`;
workspace.append(h("strong", name), h("span", author));
