// The dialog: every gap of one device or uplink, in words, and a device's verdicts with their evidence.

import { $, element, reconcile, setText } from "./dom.js";
import { describe, look } from "./timeline.js";
import { age, count, date, join, losses, name, percent, spanName, verdict } from "./words.js";

export function drawDetail(view, { gateway, device }, { verdicts, tally, gaps, end }) {
  setText($("#detail-name"), device ? name(device) : "Uplink");
  setText($("#detail-note"), device ? aboutDevice(verdicts.at(-1)) : name(gateway));
  setText($("#detail-availability"), join(
    tally.availability === null ? `No time to judge by in the last ${spanName(view.span)}` : `${percent(tally)} available in the last ${spanName(view.span)}`,
    losses(tally)));
  drawGaps(gaps, end);
  drawVerdicts(verdicts);
  if (!$("dialog").open) $("dialog").showModal();
}

function aboutDevice(present) {
  if (!present) return "This device is no longer known.";
  const period = present.period_ms < 1000 ? `${present.period_ms} ms` : age(present.period_ms + 500);
  // Behind a gateway that is gone, all that is known is when that last vouched for it.
  const seen = ["gateway_unreachable", "gateway_replaced"].includes(present.cause) ? "last known alive" : "last seen";
  return join(
    name(present.gateway),
    present.period_ms && `a heartbeat every ${period}`,
    present.last_seen && present.state !== "online" && `${seen} ${date(present.last_seen)}`);
}

function drawGaps({ rows, matches }, end) {
  $("#detail-gaps").hidden = rows.length === 0;
  setText($("#detail-gaps caption"), rows.length < matches ? `The latest ${count(rows.length)} of ${count(matches)} gaps` : "Gaps");
  reconcile($("#detail-gaps tbody"), rows, {
    key: (gap) => String(rows.length - rows.indexOf(gap)),
    create: () => element("tr", "", element("td"), element("td"), element("td", "dot")),
    update(row, gap) {
      const length = gap.to - gap.from < 1000 ? "<1s" : age(gap.to - gap.from);
      row.className = look(gap);
      [date(gap.from), gap.to === end ? `${length} so far` : length, describe(gap)].forEach((text, i) => setText(row.children[i], text));
    },
  });
}

function drawVerdicts(verdicts) {
  $("#detail-verdicts").hidden = verdicts.length === 0;
  reconcile($("#detail-history"), verdicts.toReversed(), {
    key: (entry) => JSON.stringify([verdicts.indexOf(entry), entry.state, entry.since, entry.evidence]),
    create: (entry) => element("li", entry.state,
      element("strong", "dot", verdict(entry)),
      element("span", "note", join(
        entry.via && `via ${name(entry.via)}`,
        entry.since && date(entry.since),
        entry.time_uncertain && "the clock was not set",
        entry.gateway !== verdicts.at(-1).gateway && name(entry.gateway))),
      ...(entry.evidence ?? []).map((line) => element("p", "", line))),
    update() {},
  });
}
