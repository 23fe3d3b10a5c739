const layers = document.getElementById("layers");
const headings = [...layers.tHead.rows[0].cells];
const names = new Intl.Collator("en", { numeric: true });
headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const numeric = heading.classList.contains("number");
  const descending = heading.ariaSort ? heading.ariaSort === "ascending" : numeric && column > 0;
  const compare = (a, b) => numeric ? a.dataset.value - b.dataset.value : names.compare(a.textContent, b.textContent);
  const rows = [...layers.tBodies[0].rows];
  rows.sort((a, b) => (descending ? -1 : 1) * compare(a.cells[column], b.cells[column]));
  rows.forEach((row) => layers.tBodies[0].append(row));
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = descending ? "descending" : "ascending";
}));

const time = document.getElementById("time");
document.getElementById("clock").addEventListener("input", ({ target }) => {
  time.value = target.value > 0 ? (time.dataset.cycles / target.value / 1000).toFixed(2) : "?";
});
