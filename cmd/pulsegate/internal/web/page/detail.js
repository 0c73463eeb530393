// One device's verdicts with their evidence, newest first.

import { $, element, reconcile, setText } from "./dom.js";
import { age, date, join, sentence, verdict } from "./words.js";

export function drawDetail(name, history) {
  const present = history.at(-1);
  setText($("#detail-name"), name);
  setText($("#detail-note"), !present ? "This device is no longer known." : join(
    present.gateway,
    present.period_ms && `a heartbeat every ${present.period_ms < 1000 ? `${present.period_ms} ms` : age(present.period_ms + 500)}`,
    present.last_seen && present.state !== "online" && `last seen ${date(present.last_seen)}`));
  reconcile($("#detail-history"), history.toReversed(), {
    key: (entry) => JSON.stringify([history.indexOf(entry), entry.state, entry.since, entry.evidence]),
    create: (entry) => element("li", entry.state,
      element("strong", "dot", verdict(entry)),
      element("span", "note", join(entry.since && date(entry.since), entry.time_uncertain && "the clock was not set", entry.gateway !== present.gateway && entry.gateway)),
      ...(entry.evidence ?? []).map((line) => element("p", "", sentence(line)))),
    update() {},
  });
}
