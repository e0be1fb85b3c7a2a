// Requests to the server, each with the token from the page's address.

import { queryOf } from "./route.js";

const token = new URLSearchParams(location.search).get("token");

async function ask(path, options = {}) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const answer = await fetch(`/api/${path}`, { headers, ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("hflow ui is not running any more.");
  });
  if (answer.ok) return answer;
  const { error } = await answer.json().catch(() => ({}));
  throw new Error(error ?? "The server failed. Its terminal says why.");
}

const send = (path, body) => ask(path, { method: "POST", body: JSON.stringify(body) });

export const get = async (path, params = {}, signal = null) =>
  (await ask(path + queryOf(params), { signal })).json();

export const post = async (path, body) => (await send(path, body)).json();

export const objectUrl = (path, params = {}) => `/objects/${path}${queryOf({ ...params, token })}`;

export async function downloadCsv(sql, name) {
  const href = URL.createObjectURL(await (await send("sql/csv", { sql })).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
