
// Each rule opens like an iteration of a conversation, and shows both runs' work on it.
startConversation({
  async fillSteps(place) {
    const query = new URLSearchParams(location.search);
    query.set("rule", place.closest("[data-rule]").dataset.rule);
    place.replaceChildren(await fetchPart("/compare/rule", query));
  },
  async requestOf(turn, place) {
    const run = encodeURIComponent(place.closest("[data-run]").dataset.run);
    return JSON.parse(await fetchText(`/runs/${run}/turns/${turn}`));
  },
});
