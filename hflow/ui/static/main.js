// The frame around the pages, and the routing between them.

import { get } from "./api.js";
import { h } from "./dom.js";
import { frameSession } from "./pages/collect/frame.js";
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
/** That of a running session, which the browser's tab shows whatever the page is. */
let phase = null;

function entitle() {
  const heading = main.querySelector("h1, h2")?.textContent;
  const title = [...new Set([phase, heading, "hflow"])].filter(Boolean).join(" · ");
  if (document.title !== title) document.title = title;
}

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
  entitle();
  if (!isSamePage) scrollTo(0, shown.name && left.hash === location.hash ? left.scrollY : 0);
  shown = { place, name, hash: location.hash };
  if (focused.name) main.querySelector(`[name="${CSS.escape(focused.name)}"]`)?.focus();
}

document.querySelector("nav").append(...tabs);
themeButton(document.getElementById("theme"));
frameSession(document.querySelector(".bar"), (title) => {
  phase = title;
  queueMicrotask(entitle); // once the page has drawn its own heading
});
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
