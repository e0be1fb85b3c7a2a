// Values as people read them.

export const NONE = "—";

const unlessNull = (spell) => (value) => (value == null ? NONE : spell(value));
const fixed = (value, digits) =>
  value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });

export const count = unlessNull((value) => fixed(value, 0));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = unlessNull((share) => `${Number((100 * share).toFixed(1))}%`);
export const time = unlessNull((utc) => utc.slice(0, 16).replace("T", " "));
export const daysAgo = (days) => new Date(Date.now() - days * 864e5).toISOString().slice(0, 10);
export const hours = (value) => duration(value * 3600);
export const outcome = unlessNull((success) => (success ? "success" : "failure"));

export const duration = unlessNull((seconds) => {
  if (seconds < 120) return `${fixed(seconds, 1)} s`;
  return seconds < 3600 ? `${fixed(seconds / 60, 1)} min` : `${fixed(seconds / 3600, 1)} h`;
});

export function clock(seconds) {
  const hundredths = Math.round(seconds * 100);
  const rest = ((hundredths % 6000) / 100).toFixed(2).padStart(5, "0");
  return `${Math.floor(hundredths / 6000)}:${rest}`;
}

export const value = unlessNull((any) => {
  if (typeof any !== "number" || Number.isInteger(any)) return String(any);
  return String(Math.abs(any) < 1000 ? Number(any.toPrecision(4)) : Math.round(any));
});

export const fileName = (uri) => uri.split("/").pop();

export function nameOf({ source_uri, source_part, episode_id }) {
  if (!source_uri) return episode_id;
  return fileName(source_uri) + (source_part ? ` #${source_part}` : "");
}

export const sentence = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
