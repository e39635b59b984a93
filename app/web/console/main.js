// The frame, and which page is in it.
import { logOut } from "./api.js";
import { number } from "./format.js";
import { html, render, useEffect } from "./html.js";
import { refresh } from "./live.js";
import { tell } from "./outcomes.js";
import { Audit } from "./pages/audit.js";
import { Find } from "./pages/find.js";
import { Flow } from "./pages/flow.js";
import { Jobs } from "./pages/jobs.js";
import { Letter } from "./pages/letter.js";
import { Letters } from "./pages/letters.js";
import { Line } from "./pages/line.js";
import { Lines } from "./pages/lines.js";
import { DeploymentMap } from "./pages/map.js";
import { Entry, SourceRecord } from "./pages/message.js";
import { Overview } from "./pages/overview.js";
import { Run } from "./pages/run.js";
import { Runs } from "./pages/runs.js";
import { Services } from "./pages/services.js";
import { Trial } from "./pages/trial.js";
import { Empty, SearchInput } from "./parts.js";
import { link, usePlace } from "./place.js";
import { asTyped } from "./spaces.js";
import { useStatus } from "./status.js";

/** By the address's first part, and then by how many follow it. */
const PAGES = new Map(Object.entries({
  "": [Overview],
  flows: [Overview, Flow, SourceRecord],
  map: [DeploymentMap],
  runs: [Runs, Run],
  try: [Overview, Trial],
  letters: [Letters, Letter],
  metro: [Lines, Line, Entry],
  services: [Services],
  jobs: [Jobs],
  audit: [Audit],
  find: [Find],
}));
const tabsOf = ({ flows, canRead }) => [
  ["", "Overview"],
  ["map", "Map"],
  canRead && flows.some((flow) => "runs" in flow) && ["runs", "Runs"],
  canRead !== false && ["letters", "Dead letters"],
  ["metro", "Metro"],
  ["services", "Services"],
  ["jobs", "Jobs"],
  canRead !== false && ["audit", "Audit"],
].filter(Boolean);

const Nowhere = () => html`<${Empty} title="There is no such page"><a href="#/">Go to the overview</a><//>`;

function setTheme(theme) {
  if (theme) document.documentElement.dataset.theme = localStorage.theme = theme;
}

function switchTheme() {
  const isDark = (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  setTheme(isDark ? "light" : "dark");
}

function FindBox({ query }) {
  function find(event) {
    event.preventDefault();
    const [key, before] = [asTyped(event.target.elements.key.value), location.hash];
    if (key.trim()) location.hash = link("find", { key, since: query.since });
    if (location.hash === before) refresh();
  }
  return html`<form role="search" class="find" onSubmit=${find}>
    <${SearchInput} id="find" name="key" value=${query.key} aria-label="Find a message by its key or correlation" placeholder="Find a key or correlation" />
  </form>`;
}

const Who = ({ me, id }) => html`<div class="who">
  <span>${id}${me && me.name !== "anonymous" && ` · ${me.name} (${me.role})`}</span>
  ${me?.session && html`<button onClick=${() => logOut().catch((error) => tell({ tone: "bad", text: error.message }))}>Log out</button>`}
  <button class="theme" aria-label="Switch between light and dark" onClick=${switchTheme}>◐</button>
</div>`;

function Console() {
  const { path, parts: [section, ...names], query } = usePlace();
  const status = useStatus();
  const Page = PAGES.get(section)?.[names.length] ?? Nowhere;
  const current = ["flows", "try"].includes(section) ? "" : section;
  useEffect(() => void (document.title = `${status.alarm ? "(!) " : ""}${status.id ? `${status.id} · ` : ""}Metroline`));
  const count = status.flows && status.letters !== 0 && html` <span class="count">${number(status.letters)}</span>`;
  return html`
    ${status.alarm && html`<p class="alarm" role="alert">${status.alarm}
      ${status.isLoggedOut && html` <a href="login" target="_blank">Log in</a>`}</p>`}
    <header>
      <a class="brand" href="#/"><img src="console/icon.svg" alt="" width="26" height="26" />Metroline</a>
      <nav aria-label="Pages">${tabsOf(status).map(([name, label]) => html`
        <a href=${link(name)} aria-current=${name === current ? "page" : null}>${label}${name === "letters" && count}</a>`)}
      </nav>
      ${status.canRead !== false && html`<${FindBox} query=${section === "find" ? query : {}} />`}
      <${Who} me=${status.me} id=${status.id} />
    </header>
    <main class=${status.isStale ? "stale" : ""}>
      ${status.flows ? html`<${Page} key=${path} status=${status} names=${names} query=${query} />` : html`<p class="loading">Loading…</p>`}
    </main>`;
}

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("find").focus();
  }
});
setTheme(localStorage.theme);
render(html`<${Console} />`, document.getElementById("console"));
