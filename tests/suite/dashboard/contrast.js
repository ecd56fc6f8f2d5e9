(() => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  /** The relative luminance of colours painted one over another. @param {string[]} colours */
  const luminance = (colours) => {
    for (const colour of colours) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => linear(byte / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const behind = (element) => (element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : []);
  const hasText = (element) => [...element.childNodes].some((node) => node instanceof Text && node.data.trim());
  const all = [...document.body.querySelectorAll("*")].filter(hasText).map((element) => {
    const pair = [behind(element), [getComputedStyle(element).color]].map((colours) => luminance(colours) + 0.05);
    return { contrast: Math.max(...pair) / Math.min(...pair), of: element.textContent };
  });
  return { ...all.sort((one, other) => one.contrast - other.contrast)[0], brightness: luminance(behind(document.body)) };
})();
