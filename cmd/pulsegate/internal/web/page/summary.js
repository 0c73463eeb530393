// The top of the page: one sentence, the warnings, and three figures.

import { $, element, reconcile, setText } from "./dom.js";
import { age, ageOf, code, count, join, plural, sentence } from "./words.js";

export const states = ["online", "late", "failed", "unreachable", "left", "unknown"];

// uplinkState is how an uplink is shown: a look and a word.
export function uplinkState({ state, cause }) {
  if (state === "up") return { look: "online", word: "up" };
  if (cause === "not_configured") return { look: "left", word: "not set" };
  return { look: "down", word: cause === "stopped" ? "stopped" : "down" };
}

export const uplinkCause = ({ cause }) => (["stopped", "not_configured"].includes(cause) ? "" : code(cause ?? ""));

// drawSummary takes the one gateway in view, if there is only one.
export function drawSummary(view, gateway) {
  const [devices, uplink] = $("#headline").children;
  const aside = uplinkSentence(view, gateway);
  const place = gateway ? gateway.name : "fleet";
  setText(devices, devicesSentence(view.totals.devices));
  setText(uplink, aside ? ` ${aside}` : "");
  setText($("#place"), place);
  setText($("#about"), gateway?.version ? `${join(`Version ${gateway.version}`, gateway.config_hash && `config ${gateway.config_hash}`)} ·` : "");
  document.title = join(view.totals.devices.failed && `${count(view.totals.devices.failed)} failed`, place, "Pulsegate");
  drawNotices(view, gateway);
  drawUplink(view, gateway);
  drawBuffer(view, gateway);
  drawCensus(view.totals.devices);
}

function devicesSentence({ online = 0, late = 0, failed = 0, unreachable = 0, unknown = 0, left = 0 }) {
  const are = (n) => (n === 1 ? "is" : "are");
  const parts = [];
  if (failed) parts.push(`${plural(failed, "device")} ${failed === 1 ? "has" : "have"} failed.`);
  if (unreachable) parts.push(`${plural(unreachable, "device")} ${are(unreachable)} cut off by the local network.`);
  if (parts.length) return parts.join(" ");
  if (unknown) return `${plural(unknown, "device")} cannot be judged now.`;
  if (online + late) return "No device is in trouble.";
  return left ? "Every device has left." : "No devices yet.";
}

function uplinkSentence({ totals }, gateway) {
  if (!gateway) return totals.down ? `${plural(totals.down, "gateway")} ${totals.down === 1 ? "is" : "are"} out of reach.` : "";
  return { down: "The uplink is down.", stopped: "The gateway is stopped." }[uplinkState(gateway.uplink).word];
}

function drawNotices(view, gateway) {
  const notices = view.gateways.rows.flatMap((row) =>
    (row.warnings ?? []).map((w) => ({ look: "unreachable", text: gateway ? sentence(w.message) : `${row.name}: ${w.message}` })));
  if (!gateway) notices.splice(3); // the rest are a click away, with their gateways
  if (view.problem) notices.unshift({ look: "failed", text: sentence(view.problem) });
  reconcile($("#notices"), notices, {
    key: (notice) => String(notices.indexOf(notice)),
    create: () => element("li"),
    update(node, notice) {
      node.className = `notice ${notice.look}`;
      setText(node, notice.text);
    },
  });
}

function drawCard(id, figure, note) {
  setText($(`${id} .figure`), figure);
  setText($(`${id} .note`), note);
}

function drawUplink(view, gateway) {
  setText($("#uplink h2"), gateway ? "Uplink" : "Gateways");
  if (!gateway) {
    const { gateways, down } = view.totals;
    $("#uplink").className = `card ${down ? "down" : "online"}`;
    drawCard("#uplink", `${count(gateways - down)} of ${count(gateways)}`, down ? `${count(down)} out of reach` : "all in reach");
    return;
  }
  const { uplink } = gateway;
  const { look, word } = uplinkState(uplink);
  const rtt = uplink.rtt_ms && `${uplink.rtt_ms.toFixed(uplink.rtt_ms < 10 ? 1 : 0)} ms`;
  $("#uplink").className = `card ${look}`;
  drawCard("#uplink", look === "left" || !uplink.since ? sentence(word) : `${sentence(word)} ${ageOf(uplink.since, view)}`,
    look === "online" ? join(uplink.detail, uplink.url, uplink.interface, rtt) : uplink.detail || uplinkCause(uplink));
}

function drawBuffer(view, gateway) {
  const buffer = gateway?.version ? gateway.buffer : null;
  drawCard("#backlog", plural(view.totals.messages, "message"), join(
    buffer && `${buffer.fill_percent}% full`,
    buffer?.messages && `oldest ${age(buffer.oldest_age_seconds * 1000)}`,
    buffer?.room_seconds && `room for ${age(buffer.room_seconds * 1000)}`,
    buffer?.dropped && `${count(buffer.dropped)} dropped`,
    buffer?.dead_letters && plural(buffer.dead_letters, "dead letter"),
    view.fleet && "as last reported"));
}

function drawCensus(devices) {
  const total = states.reduce((sum, state) => sum + (devices[state] ?? 0), 0);
  const others = states.slice(1).map((state) => devices[state] && `${count(devices[state])} ${state}`);
  drawCard("#census", `${count(devices.online ?? 0)} of ${count(total)} online`, join(...others));
}
