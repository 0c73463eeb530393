// Draws stretches of time. Every track shares one axis, which ends now.

import { element, reconcile } from "./dom.js";
import { age, date, verdict } from "./words.js";

const percent = (time, view) => Math.min(100, Math.max(0, 100 - (view.end - time) / view.span / 10));

const looks = { online: "online", device: "failed", network: "unreachable", gateway: "off", maintenance: "maintenance", left: "left", unknown: "unknown" };
export const look = ({ state, owner }) => (state === "down" && owner === "network" ? "down" : looks[owner]);

const subjects = { up: "uplink up", down: "uplink down", not_set: "no upstream set", off: "gateway off", away: "gateway out of reach", unobserved: "not observed" };

export function describe({ state, cause, owner, merged }) {
  const text = verdict({ state: subjects[state] ?? state, cause });
  return (owner === "maintenance" ? `maintenance, ${text}` : text) + (merged ? ", among other changes" : "");
}

const isBlank = ({ state, cause }) => state === "forgotten" || (state === "unobserved" && !cause);

// drawTrack lays a device's or an uplink's states over the gateway's outages.
export function drawTrack(track, view, outages, states) {
  const marks = [
    ...(outages ?? []).map((outage) => ({ ...outage, className: "outage" })),
    ...(states ?? []).filter((state) => !isBlank(state)).map((state) => ({ ...state, className: `bar ${look(state)}` })),
  ].map((mark, index) => ({ ...mark, index }));
  reconcile(track, marks, {
    key: (mark) => String(mark.index),
    create: () => element("i"),
    update(node, mark) {
      const [from, to] = [percent(mark.from, view), percent(mark.to, view)];
      node.className = mark.className;
      node.style.right = `${100 - to}%`; // so that what began a moment ago grows inwards
      node.style.width = `${to - from}%`;
      node.onpointerenter = () => (node.title = `${describe(mark)}\n${date(mark.from)}, for ${age(mark.to - mark.from)}`);
    },
  });
}

function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// drawBacklog draws the count as steps, and returns its peak.
export function drawBacklog(track, view, outages) {
  const points = view.backlog ?? [];
  const peak = Math.max(0, ...points.map(([, value]) => value));
  // A backlog of two or three is traffic in flight, and should not fill the chart.
  const height = (value) => 97 - (85 * value) / Math.max(peak, 20);
  drawTrack(track, view, outages, []);
  if (points.length === 0) return peak;
  const [start, first] = [percent(points[0][0], view), points[0][1]];
  const line = `M${start} ${height(first)}${points.map(([time, value]) => `H${percent(time, view)}V${height(value)}`).join("")}H100`;
  const paths = [svg("path", { d: `${line}V97H${start}Z` }), svg("path", { d: line })];
  track.append(svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, ...paths));
  return peak;
}

const [day, month] = [86400, 30 * 86400];
const steps = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, day, 2 * day, 7 * day, 14 * day, month, 2 * month, 3 * month];
const labelWidth = 80;

// ticks yields round times in the reader's zone, going back from the end.
function* ticks(end, step) {
  const time = new Date(end);
  if (step >= month) {
    for (let back = 0; ; back += step / month) yield new Date(time.getFullYear(), time.getMonth() - back).getTime();
  }
  if (step >= day) { // by the calendar, since daylight saving makes a day 23 or 25 hours long
    for (let back = 0; ; back += step / day) yield new Date(time.getFullYear(), time.getMonth(), time.getDate() - back).getTime();
  }
  for (let tick = end - ((end - time.getTimezoneOffset() * 60e3) % (step * 1000)); ; tick -= step * 1000) yield tick;
}

export function drawAxis(axis, view) {
  const step = steps.find((s) => (s / view.span) * axis.clientWidth >= labelWidth) ?? steps.at(-1);
  const clock = { hour: "2-digit", minute: "2-digit", second: step < 60 ? "2-digit" : undefined, hourCycle: "h23" };
  const format = new Intl.DateTimeFormat(undefined, step >= day ? { month: "short", day: step < month ? "numeric" : undefined } : clock);
  const labels = [];
  for (const time of ticks(view.end, step)) {
    if (percent(time, view) <= 4) break;
    if (percent(time, view) > 96) continue;
    const label = element("span", "", format.format(time));
    label.style.left = `${percent(time, view)}%`;
    labels.push(label);
  }
  axis.replaceChildren(...labels);
}
