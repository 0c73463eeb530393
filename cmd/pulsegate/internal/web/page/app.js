// Keeps the page fresh. What the reader chose lives in the address, after the #,
// so that a view can be bookmarked and Back works.

import { drawDetail } from "./detail.js";
import { $, element, reconcile, setText } from "./dom.js";
import { drawRows } from "./rows.js";
import { drawSummary, states } from "./summary.js";
import { age, count } from "./words.js";

const period = 2000;
const requestTimeout = 20000;
const maxRows = 500;

const choices = () => new URLSearchParams(location.hash.slice(1));

function choose(changes, { step = false } = {}) {
  const chosen = choices();
  for (const [name, value] of Object.entries(changes)) {
    if (value) chosen.set(name, value);
    else chosen.delete(name);
  }
  history[step ? "pushState" : "replaceState"](null, "", `#${chosen}`);
  refresh();
}

const actions = {
  openGateway: (gateway) => choose({ gateway, search: "" }, { step: true }),
  openDevice: (at, device) => choose({ at, device }),
};

async function load(path, query, signal) {
  // fetch refuses an address that inherits a password from the page's own.
  const response = await fetch(new URL(`${path}?${query}`, location.origin + location.pathname), { signal });
  if (response.status === 404) return [];
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

let request, timer, heard;

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  if (document.hidden) return;
  const mine = (request = new AbortController());
  const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(requestTimeout)]);
  const [chosen, began] = [choices(), performance.now()];
  try {
    const device = chosen.get("device");
    const [view, verdicts] = await Promise.all([
      load("api/overview", chosen, signal),
      device && load("api/device", new URLSearchParams({ gateway: chosen.get("at") ?? "", device }), signal),
    ]);
    draw(view, chosen, verdicts);
    heard = Date.now();
    showLive("online", "Live");
  } catch (error) {
    if (mine.signal.aborted) return;
    showLive("failed", heard ? `No answer for ${age(Date.now() - heard)}` : "No answer");
    console.warn(error);
  }
  // A slow box or link is asked less often.
  timer = setTimeout(refresh, Math.min(Math.max(period, 10 * (performance.now() - began)), 5 * period));
}

function showLive(look, text) {
  $("#live").className = `dot ${look}`;
  setText($("#live"), text);
  document.body.classList.toggle("stale", look === "failed");
}

function draw(view, chosen, verdicts) {
  const gateway = !view.fleet || chosen.has("gateway") ? view.gateways.rows[0] : undefined;
  $("main").hidden = false;
  drawSummary(view, gateway);
  drawTools(view, gateway, chosen);
  drawRows(view, gateway, actions);
  drawMore("gateways", view.gateways, "");
  drawMore("devices", view.devices, chosen.has("search") || chosen.has("state") ? "No device matches." : "Devices appear here once they connect.");
  if (verdicts) drawDetail(chosen.get("device"), verdicts);
  if (Boolean(verdicts) !== $("dialog").open) $("dialog")[verdicts ? "showModal" : "close"]();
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

function drawMore(kind, { rows, matches }, whenEmpty) {
  const text = rows.length < matches ? `${count(rows.length)} of ${count(matches)} ${kind}, trouble first.` : matches ? "" : whenEmpty;
  const more = $(`#more-${kind}`);
  more.hidden = !text;
  setText($("span", more), rows.length >= maxRows ? `${text} Search to find the others.` : text);
  $("button", more).hidden = rows.length >= Math.min(matches, maxRows);
  $("button", more).onclick = () => choose({ [kind]: rows.length * 3 });
}

$("#search").oninput = (event) => choose({ search: event.target.value });
$("#spans").onclick = (event) => choose({ span: event.target.value });
$("#close").onclick = () => $("dialog").close();
$("dialog").onclick = (event) => event.target === $("dialog") && $("dialog").close();
$("dialog").onclose = () => choose({ at: "", device: "" });
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
