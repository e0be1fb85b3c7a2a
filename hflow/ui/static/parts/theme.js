// Light or dark: as the system is, until someone chooses.

export function themeButton(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const current = () => localStorage.getItem("theme") ?? (system.matches ? "dark" : "light");
  const other = () => (current() === "dark" ? "light" : "dark");

  function apply() {
    document.documentElement.dataset.theme = current();
    button.title = button.ariaLabel = `Switch to the ${other()} theme`;
  }

  button.onclick = () => {
    localStorage.setItem("theme", other());
    apply();
  };
  system.addEventListener("change", apply);
  apply();
}
