// Says whether the page is current: in its header, in an open dialog, and in the tab's title.

import { $, setText } from "./dom.js";
import { age, join } from "./words.js";

// An answer that takes longer than this is overdue, whether or not it still comes.
const overdue = 3000;

let title = "Pulsegate";
let heard, asked, trouble, cutOff;

export function noteAsked() {
  asked ??= Date.now();
}

export function noteAnswer(view, newTitle) {
  [heard, asked, trouble, cutOff, title] = [Date.now(), undefined, undefined, view.cut_off, newTitle];
  draw();
}

// noteFailure takes an HTTP status, or nothing if no answer came.
export function noteFailure(status) {
  trouble = { 401: "Password needed", 403: "Access refused", 429: "Too many wrong passwords" }[status] ?? (status ? `Error ${status}` : "No answer");
  draw();
}

function draw() {
  let problem = trouble ?? (Date.now() - asked > overdue ? "No answer" : cutOff && "Cut off");
  if (problem === "No answer" && heard) problem += ` for ${age(Date.now() - heard)}`;
  if (!problem && !heard) return;
  $("#live").className = `dot ${problem ? "failed" : "online"}`;
  setText($("#live"), problem || "Live");
  setText($("#detail-stale"), problem ? `${problem}. This may be out of date.` : "");
  $("#detail-stale").hidden = !problem;
  $("#sign-in").hidden = trouble !== "Password needed";
  document.body.classList.toggle("stale", Boolean(problem));
  document.title = problem ? join(problem, $("#place").textContent, "Pulsegate") : title;
}

setInterval(draw, 1000);
