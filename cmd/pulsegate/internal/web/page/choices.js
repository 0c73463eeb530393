// What the reader chose lives in the address, after the #, so that a view can be
// bookmarked and Back works.

export const choices = () => new URLSearchParams(location.hash.slice(1));

// choose changes some choices. A step is one that Back undoes.
export function choose(changes, { step = false } = {}) {
  const chosen = choices();
  for (const [name, value] of Object.entries(changes)) {
    if (value) chosen.set(name, value);
    else chosen.delete(name);
  }
  if (step) history.pushState({ step }, "", `#${chosen}`);
  else history.replaceState(history.state, "", `#${chosen}`);
  dispatchEvent(new Event("hashchange"));
}

export const openFleet = () => choose({ gateway: "", search: "", state: "" }, { step: true });
export const openGateway = (gateway) => choose({ gateway, search: "" }, { step: true });
// With no device, the dialog shows the uplink.
export const openDetail = (at, device = "") => choose({ at, device }, { step: true });

// closeDetail goes back, unless the reader came straight to the dialog by a link.
export function closeDetail() {
  if (!choices().has("at")) return;
  if (history.state?.step) history.back();
  else choose({ at: "", device: "" });
}
