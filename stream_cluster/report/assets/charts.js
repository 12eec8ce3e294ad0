// Draws and updates the Plotly figures.

const darkMode = matchMedia("(prefers-color-scheme: dark)");
const charts = new Map();
const PLOT_CONFIG = { responsive: true, displayModeBar: false, scrollZoom: false };
const PLOT_ESCAPES = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

/** Required for all text from the data, since Plotly interprets HTML tags. */
const escapePlotText = (text, maxLength) =>
  text.slice(0, maxLength).replace(/[&<>]/g, (match) => PLOT_ESCAPES[match]);

function buildTheme() {
  const style = getComputedStyle(document.documentElement);
  const [textColor, mutedColor, gridColor, backgroundColor] = ["--text", "--muted", "--border", "--card"].map(
    (name) => style.getPropertyValue(name).trim(),
  );
  const axis = { gridcolor: gridColor, zerolinecolor: gridColor, automargin: true, title: { standoff: 6 } };
  return {
    layout: {
      font: { color: mutedColor, family: "system-ui, sans-serif", size: 12 },
      paper_bgcolor: backgroundColor,
      plot_bgcolor: backgroundColor,
      margin: { l: 10, r: 10, t: 10, b: 10 },
      hovermode: "closest",
      hoverlabel: { bgcolor: backgroundColor, font: { color: textColor } },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      annotationdefaults: { font: { color: textColor, size: 11 }, bgcolor: `${backgroundColor}b0` },
      xaxis: axis,
      yaxis: axis,
      scene: {
        xaxis: { gridcolor: gridColor },
        yaxis: { gridcolor: gridColor },
        zaxis: { gridcolor: gridColor },
      },
    },
  };
}

function drawChart({ plot, figure }) {
  const layout = { ...structuredClone(figure.layout), template: buildTheme(), uirevision: figure.name };
  const selectedIds = new Set(selection.rows.map((row) => row.id));
  const isDimmed = (trace) =>
    figure.name === "map" && (selection.isFiltered || route.q) && !selectedIds.has(trace.meta);
  const traces = figure.data.map((trace) => (isDimmed(trace) ? { ...trace, opacity: 0.15 } : trace));
  return Plotly.react(plot, traces, layout, PLOT_CONFIG);
}

const highlightMap = () => charts.has("map") && drawChart(charts.get("map"));
const hasWebGl = () => Boolean(document.createElement("canvas").getContext("webgl"));

async function renderFigures(figures) {
  for (const [name, chart] of charts) {
    if (!figures.some((figure) => figure.name === name)) {
      Plotly.purge(chart.plot);
      chart.frame.remove();
      charts.delete(name);
    }
  }
  const pendingCharts = [];
  for (const figure of figures) {
    if (!charts.has(figure.name)) {
      if (figure.layout.scene && !hasWebGl()) continue;
      const plot = createElement("div", { className: "plot" });
      const frame = createElement(
        "figure",
        { className: "card", id: `figure-${figure.name}` },
        createElement("figcaption", {}),
        plot,
      );
      findElement(figure.name === "map" ? "#map" : `#${figure.section} .figures`).append(frame);
      charts.set(figure.name, { plot, frame });
    }
    const chart = Object.assign(charts.get(figure.name), { figure });
    chart.frame.firstChild.replaceChildren(createElement("h3", {}, figure.title), createNote(figure.note));
    pendingCharts.push(chart);
  }
  renderEvidence(); // Its table of rivals reads a figure.
  hideEmptySections();
  // Yield to the event loop after each chart, so that the page stays responsive.
  for (const chart of pendingCharts) {
    await drawChart(chart);
    chart.plot.removeAllListeners("plotly_click");
    chart.plot.on("plotly_click", ({ points }) => openCluster(points[0].data.meta));
    await new Promise((resolve) => setTimeout(resolve));
  }
}

function hideEmptySections() {
  findElement("main").classList.toggle("past", Boolean(content.past));
  for (const name of ["structure", "evidence"]) {
    const isEmpty = !findElement(`#${name} ${content.past ? "div" : ""}.card`);
    findElement(`#${name}`).hidden = isEmpty;
    findElement(`nav [data-section=${name}]`).hidden = isEmpty;
  }
}

darkMode.addEventListener("change", () => charts.forEach(drawChart));
