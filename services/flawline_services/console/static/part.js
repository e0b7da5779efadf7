import { Viewer } from "./viewer.js";

const viewer = new Viewer(document.getElementById("viewer"), JSON.parse(document.getElementById("part").dataset.views));
viewer.choose(0);

for (const finding of document.querySelectorAll("[data-kind]")) {
  const { view, kind, number } = finding.dataset;
  finding.onclick = () => {
    viewer.layer(kind).checked = true;
    viewer.choose(Number(view));
    viewer.closeUp(viewer.views[view][kind][number].points);
    viewer.root.scrollIntoView({ block: "nearest" });
  };
}
