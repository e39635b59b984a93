// The deployment as one picture, laid out by dagre.
import { get, path } from "../api.js";
import { number, plural } from "../format.js";
import { html, useMemo } from "../html.js";
import { useList, useLive } from "../live.js";
import { Empty, Heading, Loaded } from "../parts.js";
import { link } from "../place.js";
import { Graph, layout } from "../vendor/dagre.js";
import { SERVICE_TONES } from "./services.js";
import { SOURCE_TONES } from "./sources.js";
import { toneOf } from "./stations.js";

const LONGEST_NAME = 28;
const SIZES = { flow: [210, 76], source: [210, 76], topic: [210, 30], line: [210, 58], service: [210, 58] };

const short = (text) => (text.length > LONGEST_NAME ? `${text.slice(0, LONGEST_NAME - 9)}…${text.slice(-8)}` : text);

function laidOut({ nodes, edges }) {
  const graph = new Graph().setGraph({ rankdir: "LR", nodesep: 18, ranksep: 44, marginx: 16, marginy: 16 });
  const widthOf = ({ kind, name }) => (kind === "topic" ? short(name).length * 7.4 + 26 : SIZES[kind][0]);
  nodes.forEach((node, at) => graph.setNode(String(at), { width: widthOf(node), height: SIZES[node.kind][1] }));
  edges.forEach(({ start, end }) => graph.setEdge(String(start), String(end), {}));
  layout(graph);
  return {
    ...graph.graph(),
    nodes: nodes.map((node, at) => ({ ...node, ...graph.node(String(at)) })),
    ways: graph.edges().map((edge) => graph.edge(edge).points.map(({ x, y }) => `${x},${y}`).join(" ")),
  };
}

function ofFlow(flow) {
  if (!flow) return { lines: ["?"] };
  const letters = flow["dead-letters"];
  const counts = [flow.lag !== 0 && `${number(flow.lag)} behind`, letters !== 0 && plural(letters, "dead letter")].filter(Boolean);
  return {
    tone: letters && toneOf(flow) === "good" ? "warn" : toneOf(flow),
    lines: [`${flow.status} · ${number(flow.rates.handled)}/s`, counts.join(" · ") || short(flow.owner ?? "")],
    about: [flow.description, flow.owner && `Owner: ${flow.owner}`, `Version: ${flow.version}`, flow.reason].filter(Boolean).join("\n"),
    href: link(path`flows/${flow.name}`),
  };
}

/** How a node is doing. What is not known now has no tone. */
function newsOf({ kind, name, connection }, { flows, sources, lines, services }) {
  if (kind === "topic") return { lines: [], about: connection && `On ${connection}` };
  if (kind === "line") {
    const one = lines?.find(({ line }) => line === name);
    const text = one?.stuck ? `${number(one.stuck)} stuck` : `${number(one?.count)} parked · ${number(one?.waiting)} waiting`;
    return { tone: one && (one.stuck ? "bad" : "good"), lines: [text], href: link(path`metro/${name}`) };
  }
  if (kind === "source") {
    const one = sources.find((source) => source.name === name);
    const lines = one ? [one.state, `${number(one.rate)}/s · ${one.kind}`] : ["?"];
    return { tone: SOURCE_TONES[one?.state], lines, about: [one?.description, one?.place, one?.reason].filter(Boolean).join("\n"), href: link("") };
  }
  if (kind === "service") {
    const one = services?.find((service) => service.name === name);
    return { tone: SERVICE_TONES[one?.state], lines: [one?.state ?? "?"], about: one?.reason, href: link("services") };
  }
  return ofFlow(flows.find((flow) => flow.name === name));
}

function box(node, { tone = "plain", lines, about, href }) {
  const { kind, name, x, y, width, height } = node;
  const shape = html`<g class="node ${kind} ${tone}" transform="translate(${x - width / 2} ${y - height / 2})" aria-label="${kind} ${name}">
    <title>${[`${kind} ${name}`, about].filter(Boolean).join("\n")}</title>
    <rect width=${width} height=${height} rx=${kind === "topic" ? height / 2 : 8} />
    <text class="name" x="13" y=${kind === "topic" ? 19.5 : 24}>${short(name)}</text>
    ${lines.map((text, at) => html`<text x="13" y=${44 + at * 19}>${at || kind === "flow" ? text : `${kind} · ${text}`}</text>`)}
  </g>`;
  return href ? html`<a href=${href}>${shape}</a>` : shape;
}

function Picture({ map, figures }) {
  const { width, height, nodes, ways } = useMemo(() => laidOut(map), [JSON.stringify(map)]);
  return html`<div class="card map" tabindex="0"><svg width=${width} height=${height} role="group" aria-label="Map">
    <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0 8 4 0 8z" /></marker>
    ${ways.map((points) => html`<polyline points=${points} marker-end="url(#arrow)" />`)}
    ${nodes.map((node) => box(node, newsOf(node, figures)))}
  </svg></div>`;
}

export function DeploymentMap({ status }) {
  const live = useLive("map", () => get("map"));
  const known = ({ data, error }) => (data?.complete && !error && !status.isStale ? data.items : null);
  const figures = { flows: status.flows, sources: status.sources, lines: known(useList("metro", {}, 1000)), services: known(useList("services", {}, 1000)) };
  return html`<${Heading} title="Map" /><${Loaded} live=${live}>${(map) => map.nodes.length
    ? html`<${Picture} map=${map} figures=${figures} /><p class="muted small">Topics have round ends. One whose name comes from the message is not shown.</p>`
    : html`<${Empty} title="No flows yet" />`}<//>`;
}
