// Measures each framed report as it is drawn, and leaves the result in this page as JSON.

const middle = (element) => {
  const box = element.getBoundingClientRect();
  return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
};

// The colour that is painted where each row label meets each column label.
function colours(page, figure) {
  const all = (selector) => [...figure.querySelectorAll(selector)];
  const paint = (row, column) => {
    const stack = page.elementsFromPoint(middle(column).x, middle(row).y);
    return getComputedStyle(stack.find((element) => element.matches("path:not(.seams)"))).fill;
  };
  const across = (row) => Object.fromEntries(all("text.column").map((c) => [c.textContent, paint(row, c)]));
  const swatch = (i) => [i.parentNode.textContent, getComputedStyle(i).backgroundColor];
  return {
    cells: Object.fromEntries(all("text.row").map((row) => [row.textContent, across(row)])),
    legend: Object.fromEntries(all(".legend i").map(swatch)),
  };
}

function measure(frame) {
  const page = frame.contentDocument;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const boxes = (selector) => all(selector).map((element) => element.getBoundingClientRect().toJSON());
  const cores = page.querySelector("figure.cores");
  return {
    text: page.body.innerText,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").map((entry) => entry.name),
    addresses: all("[href], [src]").map((element) => element.getAttribute("href") ?? element.getAttribute("src")),
    ids: all("[id]").map((element) => element.id),
    markup: [...new Set(all("*").flatMap((element) => [element.localName, ...element.getAttributeNames()]))].sort(),
    notes: boxes(".notes"),
    table: boxes(".cases"),
    pictures: boxes("details.case[open] .fault[open] :is(.cells, .bars, table)"),
    bars: boxes("details.case[open] .fault[open] .bars i"),
    lanes: boxes("details.case[open] .lane"),
    blocks: boxes("details.case[open] .lane span"),
    cores: cores && colours(page, cores),
  };
}

addEventListener("load", () => {
  const results = [...document.querySelectorAll("iframe")].map((frame) => [frame.name, measure(frame)]);
  document.querySelector("pre").textContent = JSON.stringify(Object.fromEntries(results));
});
