// The timelines: the backlog, then each uplink, then each device.

import { openDetail, openGateway } from "./choices.js";
import { $, element, reconcile, setText } from "./dom.js";
import { uplinkCause, uplinkState } from "./summary.js";
import { drawAxis, drawBacklog, drawTrack } from "./timeline.js";
import { ageOf, code, count, join, losses, name, percent, plural, verdict } from "./words.js";

const createRow = () => element("button", "row",
  element("span", "name", element("bdi"), element("small")),
  element("span", "track"),
  element("span", "share"),
  element("span", "verdict", element("b"), element("span")));

// Over a long span, label says whose the lost time was, in place of the note.
function label(row, view, { look, title, aside = "", tally, word, note }) {
  const lost = view.ranked && losses(tally, { brief: true });
  if (lost) [word, note] = [look === "online" ? "" : word, lost];
  row.className = `row ${look}`;
  setText($(".name bdi", row), title);
  setText($(".name small", row), aside);
  setText($(".share", row), percent(tally));
  setText($(".verdict b", row), word);
  setText($(".verdict span", row), note);
}

export function drawRows(view, gateway) {
  drawAxis($("#axis"), view);
  const peak = drawBacklog($("#chart .track"), view, view.outages[gateway?.name] ?? []);
  setText($("#chart .verdict"), `peak ${plural(peak, "message")}`);

  reconcile($("#gateways"), view.gateways.rows, {
    key: (row) => row.name,
    create: createRow,
    update(node, row) {
      const state = uplinkState(row.uplink, view);
      if (gateway) {
        label(node, view, { ...state, title: "Uplink", tally: row.tally, note: join(uplinkCause(row.uplink), row.tally.outages && plural(row.tally.outages, "outage")) });
      } else {
        const note = join(ageOf(row.uplink.since, view), row.devices?.failed && `${count(row.devices.failed)} failed`, row.warnings?.length && plural(row.warnings.length, "warning"));
        label(node, view, { ...state, title: name(row.name), aside: row.version, tally: row.site, note });
      }
      node.onclick = () => (gateway ? openDetail(row.name) : openGateway(row.name));
      drawTrack($(".track", node), view, view.outages[row.name], row.timeline);
    },
  });

  reconcile($("#devices"), view.devices.rows, {
    key: (row) => `${row.gateway}/${row.device}`,
    create: (row) => Object.assign(createRow(), { onclick: () => openDetail(row.gateway, row.device) }),
    update(node, row) {
      const word = row.state === "unknown" && row.cause ? code(row.cause) : verdict(row);
      const note = join(ageOf(row.since, view), row.silenced && "silenced");
      label(node, view, {
        look: view.cut_off ? "unknown" : row.state, title: name(row.device), aside: gateway ? "" : name(row.gateway), tally: row.tally,
        word: view.cut_off ? `was ${word}` : word, note: view.cut_off ? "" : note,
      });
      drawTrack($(".track", node), view, view.outages[row.gateway], row.timeline);
    },
  });
}
