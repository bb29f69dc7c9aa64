
// Keeps the list of hosts up to date, and offers to compare the two runs that are ticked.
{
  const bar = byId("compare");
  const offerComparison = () => {
    const ticked = document.querySelectorAll("[name=run]:checked").length;
    bar.hidden = document.querySelectorAll("[name=run]").length < 2;
    bar.classList.toggle("is-in-use", ticked > 0);
    bar.firstElementChild.disabled = ticked !== 2;
    bar.lastElementChild.textContent = ticked === 2 ? "" : "Tick two runs to see them side by side.";
  };
  document.addEventListener("change", offerComparison);
  addEventListener("pageshow", offerComparison);
  keepUpToDate(2000, async () => {
    const host = new URLSearchParams(location.search).get("host");
    patch(byId("hosts"), await fetchPart("/hosts", host ? { host } : {}));
    offerComparison();
  });
}
