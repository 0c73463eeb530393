// Figures and codes as words.

export const count = (n) => n.toLocaleString("en");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const code = (text) => text.replaceAll("_", " ").replace(/\b(lan|dns|tls)\b/, (word) => word.toUpperCase());
export const verdict = ({ state, cause }) => (cause ? `${state}: ${code(cause)}` : state);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const join = (...parts) => parts.filter(Boolean).join(" · ");

const units = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

// age gives milliseconds in their two largest units, such as "4m 10s".
export function age(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const first = units.findIndex(([, size]) => seconds >= size);
  if (first < 0 || first === units.length - 1) return `${seconds}s`;
  const [[large, largeSize], [small, smallSize]] = units.slice(first);
  const rest = Math.floor((seconds % largeSize) / smallSize);
  return `${Math.floor(seconds / largeSize)}${large}` + (rest ? ` ${rest}${small}` : "");
}

// ageOf measures on the server's clock, which need not agree with the browser's.
export const ageOf = (time, view) => (time ? age(view.now - Date.parse(time)) : "");

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
export const date = (time) => dates.format(new Date(time));
