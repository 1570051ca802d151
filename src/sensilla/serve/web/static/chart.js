// A row for each channel, since their sizes can differ a thousandfold, and above them the decisions.
const COLOURS = ["#1769aa", "#2e7d4f", "#a86400", "#7b4fb3", "#0b8793", "#b0407c", "#5d6b1f", "#5b6675"];
const LEFT = 92, STRIP = 30, ROW = 58, MOST_ROWS = 12;
const colours = new Map();

export const short = (value) => (Number.isFinite(value) ? String(Number(value.toPrecision(4))) : "–");

export function headline(decision) {
  if (decision.status === "idle") return "idle";
  if ("score" in decision) return `${decision.alarm ? "alarm" : "normal"} ${decision.score?.toFixed(2) ?? ""}`;
  const { prediction } = decision;
  if (Array.isArray(prediction)) return "step" in decision ? `next ${short(prediction[0])}` : prediction.join(", ") || "none";
  if ("lower" in decision) return short(prediction);
  return prediction === undefined ? "running" : String(prediction);
}

function colour(decision) {
  if (decision.alarm) return "#c0362c";
  if (!("confidence" in decision)) return decision.status === "idle" ? "#9aa5b1" : COLOURS[1];
  if (!colours.has(decision.prediction)) colours.set(decision.prediction, COLOURS[colours.size % COLOURS.length]);
  return colours.get(decision.prediction);
}

// Returns a function from a click to the decision above it.
export function draw(canvas, { places, channels, decisions }) {
  const rows = Object.entries(channels).slice(0, MOST_ROWS), pen = canvas.getContext("2d");
  const width = canvas.clientWidth, height = STRIP + ROW * rows.length + 4;
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  const x = (index) => LEFT + ((width - LEFT) * index) / Math.max(1, places.length - 1);
  const indices = new Map(places.map((place, index) => [place, index]));
  const ends = decisions.map(({ place }) => x(indices.get(place) ?? places.length - 1));

  const words = decisions.map(({ decision }) => ("score" in decision ? headline(decision).split(" ")[0] : headline(decision)));
  for (let first = 0, last = 0; first < ends.length; first = ++last) {
    while (words[last + 1] === words[first]) last++;
    const from = first ? ends[first - 1] : LEFT, span = ends[last] - from;
    pen.fillStyle = colour(decisions[first].decision);
    pen.fillRect(from, 0, Math.max(1, span - 1), STRIP - 8);
    pen.fillStyle = "#fff";
    if (pen.measureText(words[first]).width + 10 < span) pen.fillText(words[first], from + 5, 15);
  }
  rows.forEach(([name, values], row) => {
    const read = values.filter((value) => value !== null), top = STRIP + row * ROW;
    const low = Math.min(...read), high = Math.max(...read);
    pen.fillStyle = "#dfe4ea";
    pen.fillRect(0, top, width, 1);
    pen.fillStyle = "#1c2430";
    pen.fillText(name, 0, top + 18, LEFT - 8);
    pen.fillStyle = "#5b6675";
    pen.fillText(`${short(low)} to`, 0, top + 35, LEFT - 8);
    pen.fillText(short(high), 0, top + 50, LEFT - 8);
    pen.strokeStyle = COLOURS[0];
    pen.beginPath();
    values.forEach((value, index) => {
      if (value !== null) pen.lineTo(x(index), top + 6 + (ROW - 12) * (high > low ? (high - value) / (high - low) : 0.5));
    });
    pen.stroke();
  });
  return (event) => (decisions[ends.findIndex((end) => end >= event.offsetX)] ?? decisions.at(-1))?.decision;
}
