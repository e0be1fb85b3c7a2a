// The episodes that "next" goes through: the list as it was when last shown.
// It stays put while labels move episodes out of that list's filters.

export function setQueue(ids, { offset = 0, total = ids.length } = {}) {
  sessionStorage.setItem("queue", JSON.stringify({ ids, offset, total, list: location.hash }));
}

/** Null for an episode that no list led to. */
export function placeInQueue(id) {
  const { ids = [], offset, total, list } = JSON.parse(sessionStorage.getItem("queue")) ?? {};
  const at = ids.indexOf(id);
  if (at < 0) return null;
  return { number: offset + at + 1, total, list, previous: ids[at - 1], next: ids[at + 1] };
}
