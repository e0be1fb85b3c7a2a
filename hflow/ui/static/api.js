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
  const message = error ?? "The server failed. Its terminal says why.";
  throw Object.assign(new Error(message), { status: answer.status });
}

const send = (path, body) => ask(path, { method: "POST", body: JSON.stringify(body) });

let recorded = Promise.resolve();
let unsaved = 0;
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

export async function get(path, params = {}, signal = null) {
  await recorded;
  return (await ask(path + queryOf(params), { signal })).json();
}

/** For what must stay current while annotations are being stored. */
export const getAtOnce = async (path, signal = null) => (await ask(path, { signal })).json();

export const post = async (path, body) => (await send(path, body)).json();

/** Posts an annotation. They are stored in order, and before anything is read again. */
export function record(path, body) {
  unsaved += 1;
  const answer = recorded.then(() => post(path, body)).finally(() => (unsaved -= 1));
  recorded = answer.catch(() => {});
  return answer;
}

export const objectUrl = (path, params = {}) => `/objects/${path}${queryOf({ ...params, token })}`;

export const apiUrl = (path, params = {}) => `/api/${path}${queryOf({ ...params, token })}`;
