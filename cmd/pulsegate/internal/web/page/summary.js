// The top of the page: one sentence, the notices, and four figures.

import { $, element, reconcile, setProse, setText } from "./dom.js";
import { age, ageOf, code, count, date, join, losses, name, percent, plural, sentence, spanName } from "./words.js";

export const states = ["online", "late", "failed", "unreachable", "left", "unknown"];

// uplinkState is how an uplink is shown: a look and a word.
export function uplinkState({ state, cause }, view) {
  if (view.cut_off) return { look: "unknown", word: "unknown" };
  if (state === "up") return { look: "online", word: "up" };
  if (cause === "not_configured") return { look: "left", word: "not set" };
  return cause === "stopped" ? { look: "off", word: "stopped" } : { look: "down", word: "down" };
}

export const uplinkCause = ({ cause }) => (["stopped", "not_configured"].includes(cause) ? "" : code(cause ?? ""));

export function title({ totals: { devices }, incidents }) {
  return join(devices.failed && `${count(devices.failed)} failed`, incidents.matches && plural(incidents.matches, "incident"), $("#place").textContent, "Pulsegate");
}

// drawSummary takes the one gateway in view, if there is only one, and the name that was asked for.
export function drawSummary(view, gateway, site) {
  const [first, second] = headline(view, gateway, site);
  setText($("#headline span"), first);
  setText($("#headline span + span"), second ? ` ${second}` : "");
  setText($("#place"), name(gateway?.name ?? site ?? "fleet"));
  setText($("#about"), gateway?.version ? `${join(`Version ${gateway.version}`, gateway.config_hash && `config ${gateway.config_hash}`)} ·` : "");
  drawNotices(view, gateway, site);
  drawUplink(view, gateway);
  drawBuffer(view, gateway);
  drawCensus(view);
  drawAvailability(view);
}

function headline(view, gateway, site) {
  if (view.cut_off) return ["The monitor is cut off from its broker.", "This is what it last knew."];
  if (site && !gateway) return [`There is no site named “${name(site)}”.`, "It may have been retired or renamed."];
  if (view.totals.gateways === 0) return ["No gateway has reported yet."];
  return [devicesSentence(view.totals.devices), uplinkSentence(view, gateway)];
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

function uplinkSentence(view, gateway) {
  const { down } = view.totals;
  if (!gateway) return down ? `${plural(down, "gateway")} ${down === 1 ? "is" : "are"} out of reach.` : "";
  if (gateway.uplink.cause === "stopped") return "The gateway is stopped.";
  if (down) return view.fleet ? "The gateway is out of reach." : "The uplink is down.";
}

const firstGateway = "Name this monitor's broker in `urls`, under `[upstream]` in a gateway's `/etc/pulsegate/pulsegate.toml`, and run `pulsegate reload` there.";

function drawNotices(view, gateway, site) {
  const warnings = view.gateways.rows.flatMap((row) => (row.warnings ?? []).map((w) => (gateway ? sentence(w.message) : `${name(row.name)}: ${w.message}`)));
  const silences = view.silences.map((s) =>
    `${s.pattern === "*" ? "Everything" : name(s.pattern)}${gateway ? "" : ` at ${name(s.gateway)}`} is silenced until ${date(s.to)}${s.reason ? `: ${s.reason}` : "."}`);
  const few = (texts) => (gateway ? texts : texts.slice(0, 3)); // the rest are a click away, with their gateways
  const notices = [
    ...(view.problem ? [["failed", sentence(view.problem)]] : []),
    ...few(warnings).map((text) => ["unreachable", text]),
    ...few(silences).map((text) => ["maintenance", text]),
    ...(gateway?.next_steps ?? (view.totals.gateways || site ? [] : [firstGateway])).map((text) => ["down", text]),
  ];
  reconcile($("#notices"), notices, {
    key: (notice) => `${notices.indexOf(notice)} ${notice[0]}`,
    create: () => element("li"),
    update(node, [look, text]) {
      node.className = `notice ${look}`;
      (look === "maintenance" ? setText : setProse)(node, text); // backticks in a reason are the operator's own
    },
  });
}

function drawCard(id, figure, note) {
  setText($(`${id} .figure`), figure);
  setProse($(`${id} .note`), note);
}

function drawUplink(view, gateway) {
  const { gateways, down } = view.totals;
  const { look, word } = uplinkState(gateway?.uplink ?? { state: down ? "down" : "up" }, view);
  setText($("#uplink h2"), gateway ? "Uplink" : "Gateways");
  $("#uplink").className = `card ${gateways ? look : "unknown"}`;
  if (view.cut_off) return drawCard("#uplink", "Unknown", "until the broker is back");
  if (!gateways) return drawCard("#uplink", "None yet", "");
  if (!gateway) return drawCard("#uplink", `${count(gateways - down)} of ${count(gateways)}`, down ? `${count(down)} out of reach` : "all in reach");
  const { uplink } = gateway;
  const rtt = uplink.rtt_ms && `${uplink.rtt_ms.toFixed(uplink.rtt_ms < 10 ? 1 : 0)} ms`;
  drawCard("#uplink", look === "left" || !uplink.since ? sentence(word) : `${sentence(word)} ${ageOf(uplink.since, view)}`,
    look === "left" ? "messages stay in the buffer" : join(uplinkCause(uplink), uplink.url, uplink.detail, uplink.interface, rtt));
}

function drawBuffer(view, gateway) {
  const buffer = gateway?.version ? gateway.buffer : null;
  const { messages, reported, down } = view.totals;
  if (view.fleet && !reported) return drawCard("#backlog", "Unknown", "none has been reported");
  drawCard("#backlog", plural(messages, "message"), join(
    reported && `as reported ${gateway ? "" : "up to "}${ageOf(reported, view)} ago`,
    view.fleet && down && "more may wait by now",
    buffer && `${buffer.fill_percent}% full`,
    buffer?.messages && `oldest ${age(buffer.oldest_age_seconds * 1000)}`,
    buffer?.room_seconds && `room for ${age(buffer.room_seconds * 1000)}`,
    buffer?.dropped && `${count(buffer.dropped)} dropped`,
    buffer?.dead_letters && plural(buffer.dead_letters, "dead letter")));
}

function drawCensus({ totals: { devices }, cut_off }) {
  const total = states.reduce((sum, state) => sum + (devices[state] ?? 0), 0);
  const online = `${count(devices.online ?? 0)} of ${count(total)}`;
  const others = states.slice(1).map((state) => devices[state] && `${count(devices[state])} ${state}`);
  if (cut_off) drawCard("#census", "Unknown", `${online} were online`);
  else if (!total) drawCard("#census", "None yet", "");
  else drawCard("#census", `${online} online`, join(...others));
}

function drawAvailability({ availability, span, end }) {
  const young = Date.parse(availability.began) > end - span * 1000;
  setText($("#availability h2"), `Availability, last ${spanName(span)}`);
  drawCard("#availability", percent(availability) || "Unknown", join(
    losses(availability, { brief: true }),
    young && `recorded for ${age(end - Date.parse(availability.began))}`,
    availability.cut && `incomplete before ${date(availability.cut)}`));
}
