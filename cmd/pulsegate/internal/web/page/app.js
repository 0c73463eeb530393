// Keeps the page fresh.

import { choices, choose, closeDetail, openFleet } from "./choices.js";
import { drawDetail } from "./detail.js";
import { $, element, reconcile, setText } from "./dom.js";
import { drawIncidents } from "./incidents.js";
import { noteAnswer, noteAsked, noteFailure } from "./live.js";
import { drawRows } from "./rows.js";
import { drawSummary, states, title } from "./summary.js";
import { count } from "./words.js";

const period = 2000;
const longestPeriod = 10000;
const hiddenPeriod = 30000; // only the title shows
const timeout = 20000;
const maxRows = 500;

// fetch refuses an address that inherits a password from the page's own.
const address = (path, query) => new URL(`${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);

async function load(path, query, signal) {
  const response = await fetch(address(path, query), { signal });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

let request, timer;

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const chosen = choices();
  if (!chosen.has("at")) $("dialog").close();
  const mine = (request = new AbortController());
  const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(timeout)]);
  const began = performance.now();
  let rest = period;
  noteAsked();
  try {
    const subject = { gateway: chosen.get("at"), device: chosen.get("device") ?? "" };
    const [view, detail] = await Promise.all([
      load("api/overview", chosen, signal),
      chosen.has("at") && load("api/detail", { ...subject, span: chosen.get("span") ?? "" }, signal),
    ]);
    draw(view, chosen);
    if (detail) drawDetail(view, subject, detail);
    noteAnswer(view, title(view));
    if (view.ranked) rest = longestPeriod; // weeks of timelines are large, and change little
  } catch (error) {
    if (mine.signal.aborted) return;
    noteFailure(error.status);
    console.warn(error);
    if (error.status === 401) return; // asking again would bring the prompt back every two seconds
  }
  // A slow box or link is asked less often.
  timer = setTimeout(refresh, document.hidden ? hiddenPeriod : Math.min(Math.max(rest, 10 * (performance.now() - began)), longestPeriod));
}

function draw(view, chosen) {
  const site = chosen.get("gateway");
  const gateway = !view.fleet || site ? view.gateways.rows[0] : undefined;
  $("main").hidden = false;
  $("#back").hidden = !site;
  setText($("#back"), view.fleet ? "← All sites" : "← This gateway");
  $("#site").hidden = Boolean(site && !gateway);
  $("#csv").href = address("api/report.csv", { gateway: site ?? "", span: view.span });
  drawSummary(view, gateway, site);
  drawIncidents(view, gateway);
  drawTools(view, gateway, chosen);
  drawRows(view, gateway);
  drawMore("gateways", view, "");
  drawMore("devices", view, chosen.has("search") || chosen.has("state") ? "No device matches." : "Devices appear here once they connect.");
}

function drawTools(view, gateway, chosen) {
  const [search, sought] = [$("#search"), chosen.get("search") ?? ""];
  search.placeholder = gateway ? "Find a device" : "Find a device or gateway";
  if (search.value !== sought) search.value = sought; // typing abandons the request, so this never undoes it
  for (const button of $("#spans").children) button.ariaPressed = Number(button.value) === view.span;
  reconcile($("#states"), states.filter((state) => view.totals.devices[state] || state === chosen.get("state")), {
    key: (state) => state,
    create: (state) => element("button", `dot ${state}`),
    update(button, state) {
      const pressed = state === chosen.get("state");
      setText(button, `${count(view.totals.devices[state] ?? 0)} ${state}`);
      button.ariaPressed = pressed;
      button.onclick = () => choose({ state: pressed ? "" : state });
    },
  });
}

function drawMore(kind, view, whenEmpty) {
  const { rows, matches } = view[kind];
  const order = view.ranked ? "most time lost first" : "trouble first";
  const text = rows.length < matches ? `${count(rows.length)} of ${count(matches)} ${kind}, ${order}.` : matches ? "" : whenEmpty;
  const more = $(`#more-${kind}`);
  more.hidden = !text;
  setText($("span", more), rows.length >= maxRows ? `${text} Search to find the others.` : text);
  $("button", more).hidden = rows.length >= Math.min(matches, maxRows);
  $("button", more).onclick = () => choose({ [kind]: rows.length * 3 });
}

$("#search").oninput = (event) => choose({ search: event.target.value });
$("#spans").onclick = (event) => choose({ span: event.target.value });
$("#back").onclick = openFleet;
$("#sign-in button").onclick = () => location.reload();
$("#close").onclick = () => $("dialog").close();
$("dialog").onclick = (event) => event.target === $("dialog") && $("dialog").close();
$("dialog").onclose = closeDetail;
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
