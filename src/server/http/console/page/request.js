// The form that is built from a model's signature, its curl command and the answer.

import { credentials } from "./access.js";
import { messageOf, modelPath, send, urlOf } from "./api.js";
import { curlFor } from "./curl.js";
import { badge, card, html, labelled, notice, show, visible } from "./dom.js";
import * as format from "./format.js";
import { decodeInfer, elementText, encodeGenerate, encodeInfer } from "./tensors.js";

const MOST_ELEMENTS_SHOWN = 512;
const MOST_EVENTS_SHOWN = 1000;
const REDRAW_MS = 100;
const WHOLE_SEQUENCE = '{"sequence_id": 1, "sequence_start": true, "sequence_end": true}';

const button = (text, click, more = {}) => html("button", { type: "button", click, ...more }, text);

function download(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const tensorTitle = ({ name, datatype, shape }) =>
  [html("bdi", {}, name), " ", html("small", {}, `${datatype} ${format.shape(shape)}`)];

function inputFields(spec, optional) {
  const shape = html("input", { name: "shape", value: spec.shape.map(Math.abs).join(", ") });
  const data = html("textarea", { name: "data", rows: 2, spellcheck: "false",
    placeholder: "A JSON list, flat or nested. Left empty, it is made up." });
  const included = html("input", { type: "checkbox", checked: !optional });
  return {
    element: html("fieldset", {},
      html("legend", {}, tensorTitle(spec)),
      optional && html("label", { class: "row" }, included, "Send this optional input"),
      labelled("Shape", shape),
      labelled("Data", data)),
    read: () => (included.checked ? [{ ...spec, shape: shape.value, data: data.value }] : []),
  };
}

/** A line for each run of the innermost axis. */
function outputView(output) {
  const shown = output.data.slice(0, MOST_ELEMENTS_SHOWN).map(elementText);
  const width = output.shape.at(-1) ?? 1;
  const lines = [];
  for (let i = 0; i < shown.length; i += width) lines.push(shown.slice(i, i + width).join(", "));
  const rest = output.data.length - shown.length;
  if (rest > 0) lines.push(`… and ${format.count(rest)} more`);
  return html("div", { class: "output" },
    html("h3", {}, tensorTitle(output)), html("pre", {}, lines.join("\n")));
}

/** Reading never waits for drawing, since the server hangs up on a reader that falls far behind. */
async function showEvents(response, list) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let latest = [];
  let timer = null;
  const draw = () => {
    clearTimeout(timer);
    timer = null;
    list.textContent = latest.map((event) => `${visible(event.replace(/^data: /, ""))}\n`).join("");
    list.scrollTop = list.scrollHeight;
  };
  let rest = "";
  try {
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      const events = (rest + part.value).split("\n\n");
      rest = events.pop();
      latest = latest.concat(events).slice(-MOST_EVENTS_SHOWN);
      timer ??= setTimeout(draw, REDRAW_MS);
    }
  } catch (error) {
    // The browser's own words are "network error".
    throw new Error(`The stream broke off (${error.message}). The server may have stopped, or the ` +
      "model sent faster than this page reads, by more than --max-stream-backlog.");
  } finally {
    draw();
  }
}

async function showAnswer(response, streams, place) {
  if (!response.ok) return show(place, notice(await messageOf(response), "error"));
  if (streams) {
    show(place, html("pre", { class: "events" }));
    return showEvents(response, place.firstChild);
  }
  const buffer = await response.arrayBuffer();
  const { outputs = [], parameters } = decodeInfer(buffer, response.headers);
  const name = response.headers.get("Content-Type").includes("json") ? "json" : "bin";
  show(place,
    outputs.map(outputView),
    parameters && html("pre", {},
      Object.entries(parameters).map(([key, value]) => `${key}: ${elementText(value)}\n`)),
    html("div", {}, button("Save the response", () => download(`response.${name}`, [buffer]))));
}

function curlCard() {
  const command = html("pre", { id: "curl", tabindex: 0 });
  const actions = html("div", { class: "row" });
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected: copy it"; // Plain HTTP has no clipboard, but on loopback.
    }
  };
  return {
    element: card("The same with curl", command, actions),
    update(url, request) {
      if (!request) return [command, actions].forEach((element) => show(element));
      const { command: text, file } = curlFor(url, request, credentials());
      show(command, text);
      show(actions, button("Copy", copy),
        file && button(`Save ${file}`, () => download(file, [request.json, ...request.binary])));
    },
  };
}

/** `config` is a result of call(). sendOnce() sends what the form holds, or throws. */
export function requestTab(model, metadata, config) {
  const streams = config.value?.model_transaction_policy?.decoupled;
  const path = `${modelPath(model)}/${streams ? "generate_stream" : "infer"}`;
  const isOptional = ({ name }) => config.value?.input.find((i) => i.name === name)?.optional;
  const inputs = metadata.inputs.map((spec) => inputFields(spec, isOptional(spec) ?? false));
  const parameters = html("input", { name: "parameters", placeholder: 'Such as {"priority": 1}',
    value: config.value?.sequence_batching ? WHOLE_SEQUENCE : "" });
  const problem = html("p", { id: "problem", class: "error", role: "alert" });
  const status = html("div", { id: "status", class: "row", role: "status" });
  const answer = html("div", { id: "answer", class: "stack" },
    html("p", { class: "muted" }, "Nothing has been sent yet."));
  const curl = curlCard();
  let running = null;
  const sendButton = html("button", { id: "send", class: "primary" }, "Send");
  const cancelButton = button("Cancel", () => running.abort(), { hidden: true });

  const encode = () => (streams ? encodeGenerate : encodeInfer)({
    inputs: inputs.flatMap((input) => input.read()),
    outputs: metadata.outputs,
    parameters: parameters.value,
  });
  const post = ({ headers, json, binary }, signal) =>
    send(path, { method: "POST", headers, body: new Blob([json, ...binary]), signal });

  /** The request, or null if the form has a mistake. */
  function review() {
    let request = null;
    try {
      request = encode();
      show(problem);
    } catch (error) {
      show(problem, error.message);
    }
    curl.update(urlOf(path), request);
    return request;
  }

  function setRunning(controller) {
    running = controller;
    sendButton.disabled = running !== null;
    cancelButton.hidden = running === null;
  }

  async function submit(event) {
    event.preventDefault();
    const request = running === null && review();
    if (!request) return;
    setRunning(new AbortController());
    show(status, badge("LOADING", "waiting"));
    show(answer);
    const start = performance.now();
    try {
      const response = await post(request, running.signal);
      const took = format.duration(1e6 * (performance.now() - start));
      show(status, badge(response.ok ? "READY" : "UNAVAILABLE", `${response.status}`),
        html("span", { class: "muted" }, `after ${took}, as the browser saw it`));
      await showAnswer(response, streams, answer);
    } catch (error) {
      show(status, badge("UNAVAILABLE", running.signal.aborted ? "cancelled" : "failed"));
      if (!running.signal.aborted) answer.append(notice(error.message, "error"));
    }
    setRunning(null);
  }

  const keydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit(event);
  };
  const form = html("form", { submit, keydown, input: review },
    config.error && notice("Without the configuration, the form cannot tell optional inputs, " +
      `sequences or streams: ${config.error}`),
    inputs.map((input) => input.element),
    labelled("Parameters", parameters),
    problem,
    html("div", { class: "row" }, sendButton, cancelButton));
  let reviewed = false;

  return {
    element: html("div", { class: "columns exchange" },
      card("Request", form), card("Response", status, answer), curl.element),
    close: () => running?.abort(),
    update() {
      // Not before it is seen, since making up an image takes a moment.
      if (!reviewed) review();
      reviewed = true;
    },
    async sendOnce() {
      const response = await post(encode());
      if (!response.ok) throw new Error(await messageOf(response));
      await response.arrayBuffer();
    },
  };
}
