// Polls the gateway, listens to the user, and draws the page after either.

import { Failure } from "./api.js";
import { h, patch } from "./dom.js";
import * as session from "./session.js";
import { timeAt } from "./views/chart.js";
import { bar, signInForm } from "./views/frame.js";
import { page } from "./views/page.js";
import { problemsOf } from "./views/summary.js";
import { Watch } from "./watch.js";

const EVERY = 1000;
const EVERY_WHILE_HIDDEN = 5000;
/** A look that takes longer must not pass for live. */
const LATE = 6000;
const NARROWEST = 280;

let watch = new Watch();
/** @type {import("./views/page.js").Choices} */
const choices = { wanted: location.hash.slice(1), search: "" };
/** Set while the gateway wants a token, or another one. @type {{ refusal?: string } | undefined} */
let lockout;
/** Ends the pause between two polls. @type {(value?: unknown) => void} */
let wake = () => undefined;

const [top, main] = [h("div"), h("main")];
document.body.append(top, main);

function draw() {
  document.documentElement.dataset.theme = session.theme();
  const count = watch.overview ? problemsOf(watch.overview).length : 0;
  document.title = `${watch.failure ? "(offline) " : count ? `(${count}) ` : ""}${watch.shown ? `${watch.shown.name} · ` : ""}Garoa`;
  patch(top, [bar(watch)]);
  patch(main, lockout ? [signInForm(lockout.refusal)] : page(watch, choices, Math.max(NARROWEST, main.clientWidth)));
}

/** Forgets all that the token has shown. @param {string} [refusal] */
function lock(refusal) {
  session.signOut();
  [watch, lockout, choices.search] = [new Watch(), { refusal }, ""];
}

const points = () => watch.history.get(watch.shown?.name ?? "") ?? [];

/** By `data-action`. Each gets the button's `data-key`. @type {Record<string, (key: string) => void>} */
const actions = {
  theme: session.switchTheme,
  signOut: () => lock(),
  select: (name) => (choices.selected = choices.selected === name ? undefined : name),
  pause: () => watch.shown && (watch.shown.isPaused = !watch.shown.isPaused),
  sink: (sink) => watch.shown && Object.assign(watch.shown, { sink, results: undefined }).readEvents().then(draw),
};

addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest("[data-action]");
  if (!(button instanceof HTMLElement)) return;
  actions[button.dataset.action ?? ""]?.(button.dataset.key ?? "");
  draw();
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const fields = new FormData(/** @type {HTMLFormElement} */ (event.target));
  session.signIn(String(fields.get("token")).trim(), fields.has("stay"));
  lockout = undefined;
  draw();
  wake();
});

addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || target.type !== "search") return;
  choices.search = target.value;
  draw();
});

/** @param {number | undefined} time */
function moveCursor(time) {
  if (time === choices.cursor) return;
  choices.cursor = time;
  draw();
}

addEventListener("pointermove", ({ target, clientX }) => {
  const chart = target instanceof Element && target.closest(".chart");
  moveCursor(chart instanceof SVGSVGElement ? timeAt(chart, clientX, points()) : undefined);
});

addEventListener("keydown", ({ target, key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (!step || !(target instanceof Element) || !target.matches(".chart")) return moveCursor(undefined);
  const index = points().findIndex((point) => point.time === choices.cursor);
  moveCursor(points()[Math.max(0, (index < 0 ? points().length : index) + step)]?.time);
});

addEventListener("hashchange", () => {
  Object.assign(choices, { wanted: location.hash.slice(1), selected: undefined });
  wake();
});
addEventListener("visibilitychange", () => wake());
addEventListener("resize", draw);

draw();
for (;;) {
  const { wanted } = choices;
  const late = setTimeout(() => {
    watch.failure ??= new Failure(0, "the node is slow to answer");
    draw();
  }, LATE);
  if (!lockout) await watch.refresh(wanted);
  clearTimeout(late);
  const { failure } = watch;
  // A 403 with no token is about the address, and signing in would not help.
  if (failure?.status === 401 || (failure?.status === 403 && session.token())) lock(session.token() ? failure.message : undefined);
  draw();
  if (wanted !== choices.wanted) continue;
  await new Promise((resolve) => setTimeout((wake = resolve), document.hidden ? EVERY_WHILE_HIDDEN : EVERY));
}
