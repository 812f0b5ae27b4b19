// The charts and the segment player of alignment.html.j2. `chartData` comes from report/html/alignment.py.

const { reference, sample } = chartData.recordings;

const SEGMENT_COLORS = {
  "drawn out": "#0072b2",
  rushed: "#009e73",
  unlike: "#cc79a7",
  missing: "#e69f00",
  dropped: "#d55e00",
};
// The reference's waveform is centred at this y value, and the sample's at its negative.
const WAVEFORM_OFFSET = 2;

let playbackTimer;

/** Return a segment's key in SEGMENT_COLORS. Every kind that is dropped from the sample shares one. */
function getLegendLabel(segment) {
  return segment.kind in SEGMENT_COLORS ? segment.kind : "dropped";
}

/** Return a zoomable axis over the duration of `side`, which is "reference" or "sample". */
function createTimeAxis(side, overrides) {
  const range = [0, chartData.recordings[side].seconds];
  return createAxis(`${side} (s)`, { range, fixedrange: false, ...overrides });
}

function createFrequencyAxis(overrides) {
  const { positions: tickvals, labels: ticktext } = chartData.mel_ticks;
  return createAxis("Hz", { tickvals, ticktext, tickfont: { size: 9 }, ...overrides });
}

/** Return a rectangle over a segment's time span in `side`. `y0` and `y1` are fractions of the plot's height. */
function createSegmentShape(segment, side, y0, y1) {
  const [x0, x1] = segment[side];
  const fillcolor = SEGMENT_COLORS[getLegendLabel(segment)];
  return { type: "rect", x0, x1, y0, y1, yref: "paper", layer: "below", fillcolor, opacity: 0.25, line: { width: 0 } };
}

function createWaveformTrace(recording, offset) {
  return {
    y: recording.envelope.map((amplitude) => offset + amplitude),
    x0: 0,
    dx: recording.envelope_step_seconds,
    mode: "lines",
    line: { width: 1, color: TEXT_COLOR },
    hoverinfo: "x",
    showlegend: false,
  };
}

/** Return one trace with a separate line from the reference's waveform to the sample's for each connector. */
function createConnectorTrace() {
  const { connectors } = chartData;
  return {
    x: connectors.flatMap(([referenceX, sampleX]) => [referenceX, referenceX, sampleX, sampleX, null]),
    y: connectors.flatMap(() => [WAVEFORM_OFFSET, 0.9, -0.9, -WAVEFORM_OFFSET, null]),
    mode: "lines",
    line: { width: 0.7, color: "#8a93a3" },
    hoverinfo: "skip",
    showlegend: false,
  };
}

/** Return an empty trace for each segment colour in use, so that the legend lists it. */
function createLegendTraces() {
  const labels = new Set(chartData.segments.map(getLegendLabel));
  return [...labels].map((name) => ({
    x: [null],
    y: [null],
    name,
    mode: "markers",
    marker: { symbol: "square", size: 12, opacity: 0.5, color: SEGMENT_COLORS[name] },
  }));
}

function createSpectrogramTrace(recording, overrides) {
  const z = recording.spectrogram_db;
  return { type: "heatmap", z, colorscale: "Viridis", showscale: false, hoverinfo: "skip", ...overrides };
}

function drawWaveforms() {
  const traces = [
    createConnectorTrace(),
    createWaveformTrace(reference, WAVEFORM_OFFSET),
    createWaveformTrace(sample, -WAVEFORM_OFFSET),
    ...createLegendTraces(),
  ];
  const duration = Math.max(reference.seconds, sample.seconds);
  drawChart("waveforms", traces, {
    xaxis: createAxis("seconds", { range: [0, duration], showgrid: false, fixedrange: false }),
    yaxis: createAxis("", {
      range: [-3.1, 3.1],
      tickvals: [WAVEFORM_OFFSET, -WAVEFORM_OFFSET],
      ticktext: ["reference", "sample"],
      showgrid: false,
    }),
    shapes: chartData.segments.flatMap((segment) => [
      createSegmentShape(segment, "reference", 0.65, 1),
      createSegmentShape(segment, "sample", 0, 0.35),
    ]),
    height: 380,
    showlegend: true,
    legend: { orientation: "h", y: 1, yanchor: "bottom", itemclick: false },
  });
}

function drawCostMatrix() {
  const costTrace = {
    type: "heatmap",
    z: chartData.cost_percents.map((row) => row.map((percent) => percent / 100)),
    zmin: 0,
    zmax: 1.5,
    x0: sample.first_frame_seconds,
    dx: chartData.cell_seconds.sample,
    y0: reference.first_frame_seconds,
    dy: chartData.cell_seconds.reference,
    colorscale: "Greys",
    colorbar: { title: { text: "cost" }, thickness: 12, len: 0.5, y: 0.62 },
    hovertemplate: "sample %{x:.2f} s, reference %{y:.2f} s: %{z:.2f}<extra></extra>",
  };
  const pathTrace = {
    x: chartData.path.sample,
    y: chartData.path.reference,
    mode: "lines",
    line: { color: "#ff7f0e", width: 2.5 },
    hoverinfo: "skip",
  };
  const traces = [
    costTrace,
    pathTrace,
    createSpectrogramTrace(sample, { x0: 0, dx: sample.spectrogram_step_seconds, yaxis: "y2" }),
    createSpectrogramTrace(reference, { transpose: true, y0: 0, dy: reference.spectrogram_step_seconds, xaxis: "x2" }),
  ];
  drawChart("matrix", traces, {
    xaxis: createTimeAxis("sample", { domain: [0.17, 1], anchor: "y2", showgrid: false }),
    yaxis: createTimeAxis("reference", { domain: [0.23, 1], anchor: "x2", showgrid: false }),
    xaxis2: createFrequencyAxis({ domain: [0, 0.16], autorange: "reversed", side: "top", tickangle: -90 }),
    yaxis2: createFrequencyAxis({ domain: [0, 0.22], side: "right" }),
    height: 720,
  });
}

function drawLocalTempo() {
  const trace = {
    x: chartData.path.sample,
    y: chartData.local_tempo,
    mode: "lines",
    hovertemplate: "%{x:.2f} s: %{y:.2f}<extra></extra>",
  };
  const medianLine = {
    type: "line",
    xref: "paper",
    x0: 0,
    x1: 1,
    y0: chartData.median_tempo,
    y1: chartData.median_tempo,
    line: { dash: "dot", width: 1 },
  };
  drawChart("tempo", [trace], {
    xaxis: createTimeAxis("sample"),
    // The range of a log axis is in powers of 10.
    yaxis: createAxis("tempo", { type: "log", range: [-0.95, 0.95], tickvals: [0.125, 0.25, 0.5, 1, 2, 4, 8] }),
    shapes: [medianLine, ...chartData.segments.map((segment) => createSegmentShape(segment, "sample", 0, 1))],
    height: 260,
  });
}

/** Stop any playback, then play a segment's time span in each of `sides` in turn. */
function playSegment(segment, sides) {
  clearTimeout(playbackTimer);
  for (const player of document.querySelectorAll("audio")) player.pause();
  if (sides.length === 0) return;

  const [side, ...remainingSides] = sides;
  const [start, end] = segment[side];
  const player = getElement(side);
  player.currentTime = start;
  player.play().then(
    () => {
      playbackTimer = setTimeout(() => playSegment(segment, remainingSides), 1000 * (end - start));
    },
    () => {}, // play() rejects if another click pauses the player before it starts
  );
}

function addSegmentClickHandlers() {
  document.querySelectorAll("#segments tbody tr").forEach((row, index) => {
    const segment = chartData.segments[index];
    const nonEmptySides = ["sample", "reference"].filter((side) => segment[side][1] > segment[side][0]);
    row.addEventListener("click", () => playSegment(segment, nonEmptySides));
  });
}

drawWaveforms();
drawCostMatrix();
drawLocalTempo();
addSegmentClickHandlers();
