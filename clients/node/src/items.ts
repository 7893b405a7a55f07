// The items of filters, and the arguments and replies of bulk calls.

import { isAscii } from "node:buffer";

/** A string is its UTF-8 bytes. */
export type Item = string | Uint8Array;

type BulkArgs = [format: "WIDTH" | "LENGTHS", value: string | Buffer, data: string | Buffer];

const LENGTH_BYTES = 4;
/** With WIDTH, the server rejects data that is an option's name, such as NOCREATE. */
const MAX_OPTION_LENGTH = 8;

/** Returns a validated copy of `items`. */
export function collectItems(items: Iterable<Item>): Item[] {
  if (typeof items === "string" || items instanceof Uint8Array) {
    throw new TypeError("items must be a collection of items, got one item");
  }
  const allItems = [...items];
  for (const item of allItems) {
    if (typeof item !== "string" && !(item instanceof Uint8Array)) {
      throw new TypeError(`an item must be a string or Uint8Array, got ${typeof item}`);
    }
  }
  return allItems;
}

export function encodeItem(item: Item): string | Buffer {
  return typeof item === "string" ? item : Buffer.from(item);
}

/** Returns the format and data arguments of a bulk call. `items` must not be empty. */
export function encodeBulk(items: readonly Item[]): BulkArgs {
  // Both libraries write a command of strings faster than one with buffers.
  let text = "";
  for (let index = 0; index < items.length; index++) {
    const item = items[index];
    if (typeof item !== "string") return encodeBuffers(items);
    text += item;
  }
  const byteCount = Buffer.byteLength(text);
  // In ASCII text, each length in characters is also the length in bytes.
  if (byteCount === text.length) return encodeFormat(items, text);
  const sizes = items.map((item) => ({ length: Buffer.byteLength(item) }));
  // Unpaired surrogates of adjacent items form one character in `text`.
  const isIntact = sizes.reduce((sum, size) => sum + size.length, 0) === byteCount;
  return isIntact ? encodeFormat(sizes, text) : encodeBuffers(items);
}

function encodeBuffers(items: readonly Item[]): BulkArgs {
  const buffers = items.map((item) => (typeof item === "string" ? Buffer.from(item) : item));
  return encodeFormat(buffers, Buffer.concat(buffers));
}

/** `sizes` has the length in bytes of each item in `data`. */
function encodeFormat(sizes: readonly { length: number }[], data: string | Buffer): BulkArgs {
  const width = sizes[0].length;
  let index = 1;
  while (index < sizes.length && sizes[index].length === width) index++;
  if (index === sizes.length && data.length > MAX_OPTION_LENGTH)
    return ["WIDTH", String(width), data];

  const lengths = Buffer.allocUnsafe(LENGTH_BYTES * sizes.length);
  const view = new DataView(lengths.buffer, lengths.byteOffset, lengths.length);
  for (index = 0; index < sizes.length; index++) {
    view.setUint32(LENGTH_BYTES * index, sizes[index].length, true);
  }
  return ["LENGTHS", isAscii(lengths) ? lengths.toString("latin1") : lengths, data];
}

/** Returns the first `count` bits of a bulk call's reply. */
export function decodeFlags(bitmap: Uint8Array, count: number): boolean[] {
  const flags: boolean[] = Array(count);
  for (let index = 0; index < count; index++) {
    flags[index] = (bitmap[index >> 3] & (0x80 >> (index & 7))) !== 0;
  }
  return flags;
}
