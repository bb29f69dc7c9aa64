"use strict";
// Opens the conversation's iterations, steps through them by keyboard, and shows a turn's request.
// The page passes in where these come from: `fillSteps(place, number)` and `requestOf(turn, place)`.
function startConversation({ fillSteps, requestOf }) {
  const section = document.getElementById("conversation");
  const iterations = () => [...section.querySelectorAll(".iterations > li")];
  const headingOf = (iteration) => iteration.querySelector("summary");
  const turnsOf = (iteration) => iteration.dataset.turns?.split(" ") ?? [];
  const say = (words) => document.getElementById("stepper-says")?.replaceChildren(words);
  const fillings = new WeakMap(); // by iteration: its version when it was filled, and the promise
  let current = null; // the step, or the iteration's heading, that the reader is at
  let moves = Promise.resolve(); // quick keys wait for each other

  function fill(iteration) {
    const { version } = iteration.dataset;
    if (!fillings.has(iteration) || fillings.get(iteration).version !== version) {
      const done = Promise.resolve(fillSteps(iteration.querySelector(".steps"), iteration.id.split("-")[1]));
      fillings.set(iteration, { version, done });
      done.catch(() => fillings.delete(iteration));
    }
    return fillings.get(iteration).done;
  }

  async function stepsOf(iteration) {
    await fill(iteration);
    return [...iteration.querySelectorAll(".step")];
  }

  async function goTo(place, block = place.matches(".step") ? "nearest" : "start") {
    const iteration = place.closest(".iterations > li");
    await fill(iteration);
    iteration.firstElementChild.open = true;
    place.focus({ preventScroll: true });
    place.scrollIntoView({ block });
    say("");
    const anchor = turnsOf(iteration).includes(place.dataset.turn) ? `turn-${place.dataset.turn}` : iteration.id;
    history.replaceState(null, "", `#${anchor}`);
  }

  // Go to the next or the previous step that matches, in the iterations that `mayHaveOne`.
  async function seek(direction, selector, mayHaveOne, noneLeft) {
    if (direction < 0 && !current) return say(noneLeft);
    const inOrder = (list) => (direction > 0 ? list : list.reverse());
    const all = inOrder(iterations());
    const here = current?.closest(".iterations > li");
    for (const iteration of all.slice(Math.max(all.indexOf(here), 0)).filter(mayHaveOne)) {
      const places = inOrder([headingOf(iteration), ...(await stepsOf(iteration))]);
      const found = places.slice(places.indexOf(current) + 1).find((place) => place.matches(selector));
      if (found) return goTo(found);
    }
    say(noneLeft);
  }

  function nextIteration(direction) {
    const all = iterations();
    const next = all[all.indexOf(current?.closest(".iterations > li")) + direction];
    return next ? goTo(headingOf(next)) : say("The list ends here.");
  }

  // Open or close the request of this turn, or of the last turn before this step.
  async function toggleRequest() {
    let step = current;
    while (step && !step.dataset.turn) step = step.previousElementSibling;
    if (!step) return say("Go to a model's turn first.");
    await goTo(step);
    step.querySelector(".request").toggleAttribute("open");
  }

  const any = () => true;
  const hasFailure = (iteration) => iteration.dataset.failures !== "0";
  const keys = {
    j: () => seek(1, ".step", any, "This is the last step."),
    k: () => seek(-1, ".step", any, "This is the first step."),
    n: () => nextIteration(1),
    p: () => nextIteration(-1),
    f: () => seek(1, ".failure", hasFailure, "No later failure."),
    F: () => seek(-1, ".failure", hasFailure, "No earlier failure."),
    r: toggleRequest,
  };
  const queue = (move) => (moves = moves.then(move).catch((error) => say(error.message)));

  function element(tag, ...children) {
    const made = document.createElement(tag);
    made.append(...children); // strings become text, never markup
    return made;
  }

  async function showRequest(details) {
    const body = await requestOf(Number(details.closest(".step").dataset.turn), details);
    const messages = body.messages.flatMap(({ role, content, tool_calls: calls }) => {
      const words = [content, calls && JSON.stringify(calls, null, 2)].filter(Boolean).join("\n");
      return [element("h4", role), element("pre", words.replace(/[^\P{Cc}\n\t]|\p{Cf}/gu, "\ufffd"))];
    });
    const whole = element("details", element("summary", "The whole body, as JSON"), element("pre", JSON.stringify(body, null, 2)));
    details.lastElementChild.replaceChildren(...messages, whole);
  }

  async function readAddress() {
    const [, kind, number] = location.hash.match(/^#(iteration|turn)-(\d+)/) ?? [];
    const hasIt = (one) => (kind === "turn" ? turnsOf(one).includes(number) : one.id === `${kind}-${number}`);
    const iteration = kind && iterations().find(hasIt);
    if (!iteration) return;
    const turn = kind === "turn" && (await stepsOf(iteration)).find((step) => step.dataset.turn === number);
    await goTo(turn || headingOf(iteration), "start");
  }

  section.addEventListener("focusin", ({ target }) => {
    current = target.closest(".step, .iterations > li > details > summary") ?? current;
  });
  section.addEventListener("click", ({ target }) => {
    const key = target.closest("[data-key]")?.dataset.key;
    if (key) queue(keys[key]);
  });
  section.addEventListener("toggle", ({ target }) => {
    if (target.open && target.matches(".request")) queue(() => showRequest(target));
    if (target.open && target.parentNode.matches(".iterations > li")) queue(() => fill(target.parentNode));
  }, true);
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input:not([type=range]), select, textarea");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    queue(keys[event.key]);
  });
  document.addEventListener("click", ({ target }) => {
    if (target.closest("a")?.hash === location.hash) setTimeout(queue, 0, readAddress); // no hashchange follows
  });
  addEventListener("hashchange", () => queue(readAddress));
  addEventListener("pageshow", () => queue(readAddress));

  // A live page calls this after the list has changed.
  return () => iterations().filter((one) => one.firstElementChild.open).forEach((one) => queue(() => fill(one)));
}
