
// The report holds the whole conversation. `conversation_page.packed_requests` explains the requests.
{
  const contentOf = (id) => document.getElementById(id).content;
  let requests;
  startConversation({
    fillSteps: (place, number) => place.append(contentOf(`steps-${number}`).cloneNode(true)),
    requestOf(turn) {
      requests ??= JSON.parse(contentOf("requests").textContent);
      const [body, ...messages] = requests.turns[turn - 1].map((index) => requests.parts[index]);
      return { ...body, messages };
    },
  });
}
