// One cause is one line, with its evidence and its members folded under it.

import { openDetail } from "./choices.js";
import { $, element, reconcile, setText } from "./dom.js";
import { age, ageOf, count, date, join, name, plural } from "./words.js";

export function drawIncidents(view, gateway) {
  const { rows, matches } = view.incidents;
  const hidden = matches - rows.filter((incident) => !incident.to).length;
  setText($("#more-incidents"), hidden ? `${plural(hidden, "smaller incident")} not shown.` : "");
  reconcile($("#incidents"), rows, {
    key: (incident) => JSON.stringify([incident.gateway, incident.incident, Boolean(incident.to)]),
    create: () => element("details", "",
      element("summary", "", element("b"), element("span", "note")),
      element("p"),
      element("div", "chips"),
      element("p", "note")),
    update(node, incident) {
      const [, evidence, members, rest] = node.children;
      const shown = incident.members ?? [];
      const time = incident.to
        ? `ended ${ageOf(incident.to, view)} ago, after ${age(Date.parse(incident.to) - Date.parse(incident.from))}`
        : `for ${ageOf(incident.from, view)}`;
      node.className = `incident ${incident.to ? "left" : incident.silenced ? "maintenance" : "unreachable"}`;
      setText($("b", node), incident.message);
      setText($("summary .note", node), join(!gateway && name(incident.gateway), plural(incident.count ?? 0, "device"), time, incident.silenced && "silenced"));
      setText(evidence, [`It began ${date(incident.from)}.`, ...(incident.evidence ?? [])].join(" "));
      setText(rest, incident.count > shown.length ? `And ${count(incident.count - shown.length)} more.` : "");
      reconcile(members, shown, {
        key: (member) => member,
        create: (member) => Object.assign(element("button", "", element("bdi", "", name(member))), { onclick: () => openDetail(incident.gateway, member) }),
        update() {},
      });
    },
  });
}
