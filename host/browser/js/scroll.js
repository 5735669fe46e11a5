// Scrolls the page or, if that cannot move, its largest part that can. Returns whether any has moved.
async (direction) => {
  const area = (element) => element.clientWidth * element.clientHeight;
  const parts = [...document.querySelectorAll("*")]
    .filter((it) => it.scrollHeight > it.clientHeight && /auto|scroll/.test(getComputedStyle(it).overflowY))
    .sort((one, other) => area(other) - area(one));
  for (const element of [document.scrollingElement, parts[0]].filter(Boolean)) {
    const before = element.scrollTop;
    element.scrollBy({ top: element.clientHeight * (direction === "up" ? -0.8 : 0.8), behavior: "instant" });
    if (element.scrollTop === before) continue;
    // The page hears of the scrolling when it is next drawn.
    await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
    return true;
  }
  return false;
}
