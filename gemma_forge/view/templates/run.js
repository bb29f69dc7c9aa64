
// Follows a live run, and plays a run back. The server renders each moment; this only asks for one.
{
  const run = location.pathname;
  const [slider, play, latest] = ["slider", "play", "latest"].map(byId);
  const shown = () => byId("stage").dataset;
  const PLAY_MILLISECONDS = 250;
  const PLAY_FRAMES = 160; // a long run skips steps, so that any run plays in about 40 s
  let wanted = shown().step === shown().lastStep ? {} : { step: shown().step }; // {} is the latest
  let asking = null;
  let listed = shown().version; // of the list of iterations
  let playing = null; // an object that stands for this press of Play, while it lasts

  const refillOpenIterations = startConversation({
    fillSteps: async (place, number) => patchChildren(place, [await fetchPart(`${run}/iterations/${number}`)]),
    requestOf: async (turn) => JSON.parse(await fetchText(`${run}/turns/${turn}`)),
  });

  // Show the wanted moment. While the slider moves, only one request is on its way at a time.
  function show() {
    asking ??= (async () => {
      for (let asked = null; asked !== wanted; ) {
        asked = wanted;
        patch(byId("stage"), await fetchPart(`${run}/stage`, asked));
      }
      showPosition();
      if (listed === shown().version) return;
      const version = shown().version;
      patch(byId("iterations"), await fetchPart(`${run}/iterations`));
      listed = version;
      refillOpenIterations();
    })().finally(() => (asking = null));
    return asking;
  }

  function showPosition() {
    const { step, lastStep, clock, status } = shown();
    slider.max = lastStep;
    slider.value = step;
    slider.setAttribute("aria-valuetext", `Step ${step} of ${lastStep}, at ${clock}`);
    latest.textContent = status === "running" ? "Live" : "End";
    const address = new URL(location);
    if (Object.keys(wanted).length) address.searchParams.set("step", step);
    else address.searchParams.delete("step");
    if (!playing && address.href !== location.href) history.replaceState(null, "", address);
  }

  async function goTo(moment) {
    const asked = (wanted = moment.step >= Number(shown().lastStep) ? {} : moment);
    await asking?.catch(() => {});
    if (asked === wanted) await show().catch(() => setPlaying(false));
  }

  function setPlaying(plays) {
    playing = plays ? {} : null;
    play.textContent = plays ? "Pause" : "Play";
  }

  async function playOn() {
    const last = Number(shown().lastStep);
    let step = Number(shown().step) === last ? 0 : Number(shown().step);
    for (const press = playing; press === playing; ) {
      const pause = new Promise((resume) => setTimeout(resume, PLAY_MILLISECONDS));
      if (step >= Number(shown().lastStep)) setPlaying(false);
      await Promise.all([goTo({ step }), pause]);
      step += Math.ceil(last / PLAY_FRAMES) || 1;
    }
    showPosition();
  }

  function stopAt(moment) {
    setPlaying(false);
    return goTo(moment);
  }

  // Name the requirement whose cell was clicked, with a link to it in the report.
  function choose(cell) {
    const link = Object.assign(document.createElement("a"), { textContent: "See it in the report" });
    link.href = `${byId("chosen").dataset.report}#${encodeURIComponent(cell.dataset.name)}`;
    byId("chosen").replaceChildren(`${cell.title} `, link);
  }

  play.addEventListener("click", () => {
    setPlaying(!playing);
    if (playing) playOn();
  });
  slider.addEventListener("input", () => stopAt({ step: Number(slider.value) }));
  latest.addEventListener("click", () => stopAt({}));
  document.addEventListener("click", async ({ target }) => {
    if (target.matches(".cells i")) choose(target);
    if (!target.matches(".rewind")) return;
    history.pushState(null, "", location.search); // without the place in the conversation
    await stopAt({ iteration: target.dataset.iteration });
    slider.focus();
  });
  addEventListener("popstate", () => {
    const step = new URLSearchParams(location.search).get("step");
    if ((step ?? shown().lastStep) !== shown().step) stopAt(step === null ? {} : { step: Number(step) });
  });
  showPosition();
  keepUpToDate(1000, show); // also after the end, since a run can be resumed
}
