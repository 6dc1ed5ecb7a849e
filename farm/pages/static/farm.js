// The pages work without this. It copies commands, and keeps the running farm's card fresh.

const REFRESH_MS = 3000;
// MLflow shares this origin. In a new browser it would go back to its GenAI mode, where a task
// looks empty, and cover a third of the window with its assistant. A user's own choice stays.
const MLFLOW_DEFAULTS = {
  "mlflow.workflowType_v1": "machine_learning",
  "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": true,
};

for (const command of document.querySelectorAll(".command")) {
  const button = command.querySelector("button");
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(command.querySelector("code").textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

for (const card of document.querySelectorAll("[data-refresh]")) {
  let shown;
  setInterval(async () => {
    if (document.hidden) return;
    const response = await fetch(card.dataset.refresh).catch(() => null);
    const html = response?.ok ? await response.text() : "<p>The server does not answer.</p>";
    if (html !== shown) card.innerHTML = shown = html;
  }, REFRESH_MS);
}

for (const [key, value] of Object.entries(MLFLOW_DEFAULTS)) {
  if (localStorage.getItem(key) === null) localStorage.setItem(key, JSON.stringify(value));
}
