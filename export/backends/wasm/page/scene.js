// The picture on the page, over which masks and boxes are drawn.

import { byId, element, penOf } from "./dom.js";

/** @typedef {{ x: number, y: number, width: number, height: number }} Region */
/**
 * @typedef {object} Scene
 * @property {CanvasRenderingContext2D} pen It draws in the picture's own pixels.
 * @property {number} unit The size of one CSS pixel in those.
 * @property {Region} region The part of the picture that the model saw.
 * @property {number} width The width of the model's input.
 * @property {number} height
 */

const LONGEST_SIDE = 1200;
const easel = element("canvas", { className: "picture", role: "img", ariaLabel: "Your picture" });

/** @param {ImageBitmap} picture */
export function showPicture(picture) {
  if (!easel.isConnected) byId("stage").replaceChildren(easel);
  const zoom = LONGEST_SIDE / Math.max(picture.width, picture.height);
  easel.width = Math.max(picture.width * zoom, 1);
  easel.height = Math.max(picture.height * zoom, 1);
  const pen = penOf(easel);
  pen.scale(zoom, zoom);
  pen.fillStyle = "#fff"; // The model sees transparency on white too.
  pen.fillRect(0, 0, picture.width, picture.height);
  pen.drawImage(picture, 0, 0);
  return { pen, unit: Math.max(picture.width / easel.clientWidth, picture.height / easel.clientHeight) };
}

/**
 * Dims what the model did not see, and tells whether there is any such part.
 * @param {Scene} scene @param {ImageBitmap} picture
 */
export function dimUnseen({ pen, region }, picture) {
  pen.beginPath();
  pen.rect(0, 0, picture.width, picture.height);
  pen.rect(region.x, region.y, region.width, region.height);
  pen.fillStyle = "#000a";
  pen.fill("evenodd");
  return region.width < 0.99 * picture.width || region.height < 0.99 * picture.height;
}
