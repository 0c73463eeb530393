// The timelines: the backlog, then each uplink, then each device.

import { $, element, reconcile, setText } from "./dom.js";
import { uplinkCause, uplinkState } from "./summary.js";
import { drawAxis, drawBacklog, drawTrack, uplinkStates } from "./timeline.js";
import { ageOf, code, count, join, plural, verdict } from "./words.js";

function createRow(onclick) {
  const row = element("button", "row",
    element("span", "name", element("bdi"), element("small")),
    element("span", "track"),
    element("span", "verdict", element("b"), element("span")));
  row.onclick = onclick;
  return row;
}

function label(row, { look, name, aside = "", word, note }) {
  row.className = `row ${look}`;
  $(".name", row).title = join(name, aside);
  $(".verdict", row).title = join(word, note);
  setText($(".name bdi", row), name);
  setText($(".name small", row), aside);
  setText($(".verdict b", row), word);
  setText($(".verdict span", row), note);
}

export function drawRows(view, gateway, { openGateway, openDevice }) {
  drawAxis($("#axis"), view);
  const peak = drawBacklog($("#chart .track"), view, gateway ? view.outages[gateway.name] : []);
  setText($("#chart .verdict"), `peak ${plural(peak, "message")}`);

  reconcile($("#gateways"), view.gateways.rows, {
    key: (row) => row.name,
    create: (row) => createRow(() => openGateway(row.name)),
    update(node, row) {
      const { look, word } = uplinkState(row.uplink);
      const outages = view.outages[row.name];
      const note = gateway
        ? join(uplinkCause(row.uplink), outages.length && plural(outages.length, "outage"))
        : join(ageOf(row.uplink.since, view), row.devices?.failed && `${count(row.devices.failed)} failed`, row.warnings?.length && plural(row.warnings.length, "warning"));
      node.disabled = Boolean(gateway);
      label(node, { look, word, note, name: gateway ? "Uplink" : row.name, aside: gateway ? "" : row.version });
      drawTrack($(".track", node), view, outages, look === "left" ? [] : uplinkStates(view, outages));
    },
  });

  reconcile($("#devices"), view.devices.rows, {
    key: (row) => `${row.gateway}/${row.device}`,
    create: (row) => createRow(() => openDevice(row.gateway ?? "", row.device)),
    update(node, row) {
      const word = row.state === "unknown" && row.cause ? code(row.cause) : verdict(row);
      label(node, { look: row.state, name: row.device, aside: gateway ? "" : row.gateway, word, note: ageOf(row.since, view) });
      drawTrack($(".track", node), view, view.outages[row.gateway ?? ""], row.timeline);
    },
  });
}
