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

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
export const date = (time) => dates.format(new Date(time));

// name shows the spaces and invisible characters by which two names could look alike.
export const name = (text) => text
  .replace(/^ +| +$| {2,}/g, (spaces) => "␣".repeat(spaces.length))
  .replace(/(?! )[\p{Z}\p{C}]/gu, (hidden) => `\\u${hidden.codePointAt(0).toString(16).padStart(4, "0")}`);

export const spanName = (seconds) => ({ 86400: "24h", 31536000: "year" })[seconds] ?? age(seconds * 1000);

// percent rounds down, so that only a span with no loss reads 100%.
export function percent({ availability }) {
  if (availability === null) return "";
  return availability === 1 ? "100%" : `${(Math.floor(Math.round(availability * 1e6) / 100) / 100).toFixed(2)}%`;
}

// losses says whose the time was in which something was not online: "device 2h · network 5m".
export function losses({ seconds }, { brief = false } = {}) {
  const owners = ["device", "network", "gateway", "maintenance", ...(brief ? [] : ["left", "unknown"])];
  const length = (owner) => age(seconds[owner] * 1000).split(" ", brief ? 1 : 2).join(" ");
  return join(...owners.map((owner) => seconds[owner] && `${owner} ${length(owner)}`));
}
