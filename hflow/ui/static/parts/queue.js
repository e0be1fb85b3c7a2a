// The episodes that "next" goes through: the list as it was when last shown.
// It stays put while labels move episodes out of that list's filters.

/** `params` has, by id, what an episode's page is to be opened with. */
export function setQueue(ids, { offset = 0, total = ids.length, params = {} } = {}) {
  const queue = { ids, offset, total, params, list: location.hash };
  sessionStorage.setItem("queue", JSON.stringify(queue));
}

/** Null for an episode that no list led to. */
export function placeInQueue(id) {
  const { ids = [], offset, ...queue } = JSON.parse(sessionStorage.getItem("queue")) ?? {};
  const at = ids.indexOf(id);
  if (at < 0) return null;
  return { ...queue, number: offset + at + 1, previous: ids[at - 1], next: ids[at + 1] };
}
