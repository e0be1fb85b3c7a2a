// The episodes that "next" goes through: the list as it was when last shown.
// It stays put while labels move episodes out of that list's filters.

import { get } from "../api.js";
import { here } from "../route.js";
import { toast } from "./dialogs.js";

const stored = () => sessionStorage.getItem("queue");
const store = (queue) => sessionStorage.setItem("queue", JSON.stringify(queue));

/**
 * An entry has an `episode_id`, and perhaps the log time `at_ns` at which to open it.
 * If they are a part of the list, `more` has the `path` and `params` that give any other part.
 * If the list itself was cut short, `ending` says so at its last entry.
 */
export function setQueue({ entries, offset = 0, total = entries.length }, { more, ending } = {}) {
  store({ entries, offset, total, more, ending, list: location.hash });
}

/** A queue of all these rows, in which those that open the same moment are one entry. */
export function queueOf(rows) {
  const entries = rows.map(({ episode_id, at_ns }) => ({ episode_id, at_ns }));
  return { entries: [...new Map(entries.map((each) => [JSON.stringify(each), each])).values()] };
}

/**
 * Null for an episode that no list led to. `params` are those of the episode's page.
 * Await the answer, which is a promise when more of the list must be fetched.
 */
export function placeInQueue(id, params = here().params) {
  const queue = JSON.parse(stored());
  const at = queue?.entries ? indexIn(queue, id, params) : -1;
  if (at < 0) return null;
  const { entries, offset, total, more, ending } = queue;
  const isLast = offset + at + 1 === total;
  if (isLast && ending) toast(ending, "bad");
  const lacksNeighbour = (at === 0 && offset > 0) || (at === entries.length - 1 && !isLast);
  return lacksNeighbour && more ? placeAfterFetching(queue, at) : placeAt(queue, at);
}

function indexIn({ entries }, id, { at_ns }) {
  const isOwn = (entry) => entry.episode_id === id;
  const exact = entries.findIndex((entry) => isOwn(entry) && (entry.at_ns ?? undefined) === at_ns);
  return exact < 0 ? entries.findIndex(isOwn) : exact;
}

async function placeAfterFetching(queue, at) {
  const [before, around] = [stored(), queue.offset + at];
  try {
    const { queue: part } = await get(queue.more.path, { ...queue.more.params, around });
    if (part?.entries[around - part.offset]?.episode_id !== queue.entries[at].episode_id) {
      throw new Error("Its order has changed.");
    }
    const moved = { ...queue, ...part };
    if (stored() === before) store(moved);
    return placeAt(moved, around - part.offset);
  } catch (error) {
    const advice = "Reload this page, or go back to the list.";
    toast(`The list goes on, but the rest could not be loaded. ${error.message} ${advice}`, "bad");
    return placeAt(queue, at);
  }
}

function placeAt({ entries, offset, total, list }, at) {
  const [previous, next] = [entries[at - 1], entries[at + 1]];
  const paramsOf = (entry) => (entry.at_ns == null ? {} : { at_ns: entry.at_ns });
  const neighbours = [previous, next].filter(Boolean);
  return {
    list,
    total,
    number: offset + at + 1,
    previous: previous?.episode_id,
    next: next?.episode_id,
    previousParams: previous && paramsOf(previous),
    nextParams: next && paramsOf(next),
    params: Object.fromEntries(neighbours.map((entry) => [entry.episode_id, paramsOf(entry)])),
  };
}
