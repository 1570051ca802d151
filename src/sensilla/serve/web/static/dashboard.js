import { draw, headline, short } from "./chart.js";
import { $, element } from "./page.js";

const MOST_TILES = 300, MOST_ROWS = 12;
const STATES = { ok: "ok", idle: "idle", warming_up: "warming up", no_data: "no data" };
let chosen = null, held = null, isPressed = false, devices = [];

async function ask(path, form) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  const answer = await fetch(path, form ? { method: "POST", headers, body: JSON.stringify(form) } : { headers });
  $("login").hidden = answer.status !== 401;
  if (!answer.ok) throw new Error(answer.status === 401 ? "This service needs its token." : (await answer.json()).error);
  return answer.json();
}

// An element that is replaced between press and release gets no click, and loses the keyboard's focus.
function fill(id, children) {
  const old = $(id), focused = [...old.querySelectorAll("button")].indexOf(document.activeElement);
  if (isPressed) return;
  old.replaceChildren(...children);
  old.querySelectorAll("button")[focused]?.focus({ preventScroll: true });
}

const cell = (...children) => element("td", {}, ...children);
const button = (text, action) => element("button", { onclick: () => act(action) }, text);
const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
const kinds = (device) => Object.values(device.alarms);
const urgency = (device) => (kinds(device).includes("model") ? 2 : kinds(device).length || device.problem ? 1 : 0);

function showFleet() {
  const totals = Object.entries(STATES).map(([status, words]) => [devices.filter((own) => own.status === status).length, words]);
  $("totals").textContent = totals.filter(([number]) => number).map((pair) => pair.join(" ")).join(", ");
  const found = devices.filter((own) => own.device.toLowerCase().includes($("filter").value.toLowerCase()));
  found.sort((a, b) => urgency(b) - urgency(a) || a.device.localeCompare(b.device, undefined, { numeric: true }));
  chosen ??= found[0]?.device;
  fill("fleet", found.slice(0, MOST_TILES).map((own) => {
    const tone = ["ok", "warn", "bad"][urgency(own)], isDeciding = own.status === "ok" && own.decision;
    const detail = Object.keys(own.alarms)[0] ?? (own.problem || (isDeciding && own.decision.confidence ? `${Math.round(100 * own.decision.confidence)}% sure` : STATES[own.status]));
    return element("button", {
      className: isDeciding || urgency(own) ? `tone-${tone}` : "", title: `${own.device}: ${detail}`, ariaPressed: String(own.device === chosen),
      onclick: () => act(() => { [chosen, held] = [own.device, null]; }),
    }, element("span", {}, own.device), element("b", {}, isDeciding ? headline(own.decision) : STATES[own.status] ?? "refused"), element("small", {}, detail));
  }));
  $("more").textContent = !devices.length ? "No device has sent samples yet. POST them to /streams/NAME, or start the service with --from."
    : found.length > MOST_TILES ? `And ${counted(found.length - MOST_TILES, "more device")}.` : "";
}

function showAlarms(alarms) {
  $("calm").hidden = alarms.length > 0;
  fill("alarms", alarms.map((own) => element("tr", {},
    element("td", { className: "soft when" }, new Date(own.raised).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" })),
    cell(element("b", {}, own.device), element("div", { className: own.ended ? "soft" : "bad" }, own.text + (own.ended ? " (ended)" : ""))),
    cell(
      button("Show", () => (own.decision ? hold(own.decision) : ([chosen, held] = [own.device, null]))),
      own.acknowledged ? element("span", { className: "soft" }, ` acknowledged${own.operator ? ` by ${own.operator}` : ""}`)
        : button("Acknowledge", () => ask(`alarms/${own.id}/acknowledge`, { operator: $("operator").value })),
    ),
  )));
}

function showService({ counts, links, problems, store }, model) {
  $("model").textContent = `${model.title} (${model.model}): ${model.task} ${model.target ?? ""}`;
  if (!$("labels").children.length || $("labels").title !== model.model) {
    $("labels").title = model.model;
    $("labels").replaceChildren(...(model.classes ?? (model.task === "anomaly" ? ["normal", "fault"] : [])).map((value) => element("option", { value })));
  }
  const item = (text, isBad) => element("li", { className: isBad ? "bad" : "" }, text), { shadow } = model;
  const odd = ["bad", "repeated", "late", "dropped"].filter((name) => counts[name]).map((name) => `, ${counts[name].toLocaleString()} ${name}`);
  fill("service", [
    item(`${counted(counts.messages ?? 0, "message")}, ${counted(counts.decisions ?? 0, "decision")}${odd.join("")}`),
    ...(store === "ok" ? [] : [item(`The store is down: ${store}`, true)]),
    ...links.map((own) => item(`${own.role} ${own.url}: ${own.problem || (own.connected ? "connected" : "connecting")}${own.backlog > 100 || (own.backlog && own.problem) ? ` ${own.backlog.toLocaleString()} wait in the store.` : ""}`, own.problem)),
    ...links.filter((own) => own.rejected).map((own) => item(`${own.url} rejected ${counted(own.rejected, "message")}: ${own.rejection}`, true)),
    ...(shadow ? [item(`In shadow: ${shadow.model}, ${shadow.agreement === null ? `mean difference ${short(shadow.mean_difference)}` : `agrees on ${(100 * shadow.agreement).toFixed(1)}%`} of ${counted(shadow.compared, "decision")}. ${shadow.problem}`)] : []),
    ...problems.slice(0, 5).map((own) => item(`${new Date(1000 * own.time).toLocaleTimeString()} refused ${own.device}: ${own.problem}`, true)),
  ]);
}

async function hold(decision) {
  held = await ask(`decisions/${decision.id}/keep`, {});
  chosen = decision.device;
  $("label").value = $("saved").textContent = "";
}

async function showDevice() {
  const device = devices.find((own) => own.device === chosen);
  $("device").hidden = !(device || held);
  if ($("device").hidden) return;
  const kept = held && { places: [], channels: {}, ...held.samples, decisions: [{ decision: held.decision }] };
  const signal = kept || await ask(`signal?device=${encodeURIComponent(chosen)}`).catch(() => ({ places: [], channels: {}, decisions: [] }));
  if (held && !kept) return;
  $("name").textContent = chosen;
  $("about").textContent = held ? (held.samples ? "the window of one decision" : "this decision's samples are gone")
    : [STATES[device.status], ...Object.keys(device.alarms), device.problem].filter(Boolean).join(" · ");
  $("live").hidden = $("correction").hidden = !held;
  const under = draw($("chart"), signal);
  $("chart").onclick = (event) => under(event) && act(() => hold(under(event)));
  fill("decisions", signal.decisions.slice(-MOST_ROWS).reverse().map(({ decision }) => element("tr", {},
    element("td", { className: "soft when" }, String(decision.end ?? decision.time ?? decision.row).replace("T", " ").replace(/(\.\d\d)\d+/, "$1")),
    cell(element("b", {}, headline(decision))),
    cell(decision.confidence ? `${Math.round(100 * decision.confidence)}%` : typeof decision.lower === "number" ? `${short(decision.lower)} to ${short(decision.upper)}` : decision.alarm ? decision.channel : ""),
    cell(held ? "" : button("Correct", () => hold(decision))),
  )));
}

async function act(action) {
  try {
    await action?.();
    const [status, model, alarms, found] = await Promise.all(["status", "model", "alarms?open=true&limit=50", "devices"].map((path) => ask(path)));
    devices = found;
    showService(status, model), showAlarms(alarms), showFleet();
    await showDevice();
    $("banner").hidden = true;
  } catch (error) {
    $("banner").textContent = error instanceof TypeError ? "The service does not answer. What you see is not live." : error.message;
    $("banner").hidden = false;
  }
}

function onSubmit(id, action) {
  $(id).onsubmit = (event) => (event.preventDefault(), act(action));
}

onSubmit("login", () => (sessionStorage.token = $("token").value.trim()));
onSubmit("correction", async () => {
  await ask("corrections", { decision: held.decision.id, label: $("label").value, operator: $("operator").value });
  $("saved").textContent = "Saved.";
});
$("live").onclick = () => act(() => (held = null));
$("filter").oninput = showFleet;
onpointerdown = () => (isPressed = true);
onpointerup = onpointercancel = () => (isPressed = false);
for (;;) {
  if (!document.hidden) await act();
  await new Promise((done) => setTimeout(done, 1000));
}
