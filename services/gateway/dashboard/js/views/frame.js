// What surrounds the data: the bar, the panels, and the pages for when there is nothing to show.

import { h, svg } from "../dom.js";
import { clock } from "../format.js";
import { theme, token } from "../session.js";

/** @import { Child } from "../dom.js" */
/** @import { Watch } from "../watch.js" */

/** @param {string} title @param {Child[]} aside @param {...(Child | Child[])} body */
export const panel = (title, aside, ...body) =>
  h("section.panel", { "data-key": title }, h("header", {}, h("h2", {}, title), h("div.aside", {}, aside)), ...body);

/** @param {string} text */
export const note = (text) => h("p.note", {}, text);

/** @param {string} cause As the gateway words it. */
export const sentence = (cause) => `${cause.charAt(0).toUpperCase()}${cause.slice(1)}.`;

/** @param {Watch} watch */
export function bar({ overview, failure, shown }) {
  const links = overview?.pipelines.map(({ name, problems }) =>
    h("a.tab", { href: `#${name}`, "data-key": name, "aria-current": name === shown?.name && "page" },
      name,
      problems.length > 0 && h("span.dot.bad", { role: "img", "aria-label": "has problems" }),
    ),
  );
  const label = `Switch to the ${theme() === "dark" ? "light" : "dark"} theme`;
  return h("header.bar", {},
    h("span.brand", {}, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "Garoa"),
    h("nav", { "aria-label": "Pipelines" }, links),
    overview && h("span.link", { "data-key": "link", role: "status" },
      h("span.dot", { class: failure ? "bad" : "good" }),
      failure ? "Reconnecting" : `Live from ${overview.node}`,
    ),
    h("button.tab", { "data-action": "theme", "data-key": "theme", "aria-label": label, title: label },
      svg("svg.icon", { viewBox: "0 0 16 16" }, svg("circle", { cx: 8, cy: 8, r: 6.25 }), svg("path", { d: "M8 2a6 6 0 0 1 0 12z" })),
    ),
    token() && h("button.tab", { "data-action": "signOut", "data-key": "out" }, "Sign out"),
  );
}

/** @param {Watch} watch */
export const outage = ({ failure, overview }) =>
  failure && h("p.notice.bad.outage", { role: "alert", "data-key": "outage" },
    h("b", {}, sentence(failure.message)),
    overview ? ` This is how things stood at ${clock(overview.time)}.` : "",
    " Trying again…",
  );

/** @param {string} wanted The name in the address, if any. */
export const noPipeline = (wanted) =>
  h("section.panel.blank", { "data-key": "blank" },
    h("h1", {}, wanted ? `There is no pipeline “${wanted}”` : "No pipelines are deployed"),
    h("p", {}, "It will appear here as soon as you deploy it."),
    h("code", {}, `garoa deploy ${wanted || "pipeline"}.toml`),
  );

/** @param {string | undefined} refusal Why the last token would not do. */
export const signInForm = (refusal) =>
  h("form.panel.blank", { "data-key": "sign-in" },
    h("h1", {}, "Sign in"),
    h("p", {}, "This node has credentials. An admin can issue a viewer's token, which changes nothing:"),
    h("code", {}, "garoa keys enrol keys NAME --role viewer --all-keys"),
    h("label", {}, "Token",
      // What a header cannot carry would otherwise look like an outage.
      h("input", { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password", autofocus: true }),
    ),
    h("label.check", {}, h("input", { name: "stay", type: "checkbox" }), "Stay signed in on this device"),
    refusal && h("p.refusal", { role: "alert", "data-key": "refusal" }, sentence(refusal)),
    h("button.primary", {}, "Sign in"),
  );
