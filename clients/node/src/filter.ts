// Filters in one key. Their calls are under the connection's own timeouts.

import { type Args, createDriver, type Driver, type RedisClient, resolveKey } from "./driver.ts";
import { ignoreNotFound } from "./errors.ts";
import { collectItems, decodeFlags, encodeBulk, encodeItem, type Item } from "./items.ts";

/** The server does nothing else during a call, so longer lists are split. */
const MAX_ITEMS_PER_CALL = 10_000;

/** The options with which an add creates a missing filter. */
export interface FilterOptions {
  errorRate?: number;
  capacity?: number;
  /** A duration such as "30d", after which an item expires. */
  window?: string;
  ttlSeconds?: number;
  /** Further options of BF.INSERT or CF.INSERTNX, such as "NORENEW". */
  options?: string;
}

/** The methods that all filters share. */
export abstract class Filter {
  /** @internal */
  protected readonly driver: Driver;
  protected readonly key: string;
  readonly #group: "BF" | "CF";
  readonly #createArgs: string[];
  #isWindowChecked: boolean;

  protected constructor(
    group: "BF" | "CF",
    client: RedisClient,
    key: string,
    options: FilterOptions,
  ) {
    this.driver = createDriver(client);
    this.key = resolveKey(this.driver, key);
    this.#group = group;
    const { errorRate: ERROR, capacity: CAPACITY, window: WINDOW, ttlSeconds: EX } = options;
    this.#createArgs = Object.entries({ ERROR, CAPACITY, WINDOW, EX })
      .flatMap(([name, value]) => (value === undefined ? [] : [name, String(value)]))
      .concat(options.options?.match(/\S+/g) ?? []);
    this.#isWindowChecked = WINDOW === undefined;
  }

  /** Adds `item`, and returns whether it was new. After an exception it may have been added. */
  async add(item: Item): Promise<boolean> {
    return (await this.addMany([item]))[0];
  }

  /** `add` for each item, in bulk. */
  addMany(items: Iterable<Item>): Promise<boolean[]> {
    return this.#processBatches(items, (batch) => this.addBatch(batch));
  }

  /** False is certain. True is wrong at the filter's error rate. */
  async contains(item: Item): Promise<boolean> {
    return (await this.containsMany([item]))[0];
  }

  /** `contains` for each item, in bulk. */
  containsMany(items: Iterable<Item>): Promise<boolean[]> {
    return this.#processBatches(items, (batch) => this.queryBatch(batch));
  }

  async #processBatches(
    items: Iterable<Item>,
    process: (batch: Item[]) => Promise<boolean[]>,
  ): Promise<boolean[]> {
    const allItems = collectItems(items);
    if (allItems.length > 0 && allItems.length <= MAX_ITEMS_PER_CALL) return process(allItems);
    const results: boolean[][] = [];
    for (let start = 0; start < allItems.length; start += MAX_ITEMS_PER_CALL) {
      results.push(await process(allItems.slice(start, start + MAX_ITEMS_PER_CALL)));
    }
    return ([] as boolean[]).concat(...results);
  }

  protected queryBatch(items: Item[]): Promise<boolean[]> {
    return this.sendBulk("BULKEXISTS", this.key, items);
  }

  protected async addBatch(items: Item[]): Promise<boolean[]> {
    // A bulk call takes no creation options, and does not compare the filter's window.
    if (this.#createArgs.length === 0) return this.sendBulk("BULKADD", this.key, items);
    const flags = await this.addToExisting(this.key, items);
    return flags ?? this.createAndAdd(this.key, items);
  }

  /** Returns undefined if `key` is missing, or if no add has compared the window yet. */
  protected async addToExisting(key: string, items: Item[]): Promise<boolean[] | undefined> {
    if (!this.#isWindowChecked) return undefined;
    return this.sendBulk("BULKADD", key, items, "NOCREATE").catch(ignoreNotFound);
  }

  /** Adds the first item with the creation options, and the others in bulk. */
  protected async createAndAdd(key: string, [first, ...others]: Item[]): Promise<boolean[]> {
    const flags = await this.insert("BF.INSERT", key, [first]);
    this.#isWindowChecked = true;
    if (others.length === 0) return flags;
    return flags.concat(await this.sendBulk("BULKADD", key, others, "NOCREATE"));
  }

  protected async insert(name: string, key: string, items: Item[]): Promise<boolean[]> {
    const args: Args = [name, key, ...this.#createArgs, "ITEMS", ...items.map(encodeItem)];
    const replies = (await this.driver.send(key, args, { canResend: false })) as unknown[];
    return replies.map((reply) => {
      if (reply instanceof Error) throw reply;
      if (Number(reply) === -1) throw new Error(`the filter "${key}" is full`);
      return Number(reply) === 1;
    });
  }

  protected async sendBulk(
    name: "BULKADD" | "BULKEXISTS",
    key: string,
    items: Item[],
    ...options: string[]
  ): Promise<boolean[]> {
    const [format, value, data] = encodeBulk(items);
    const bitmap = (await this.driver.send(
      key,
      [`${this.#group}.${name}`, key, format, value, ...options, data],
      // A resent add would report its own items as already present.
      { canResend: name === "BULKEXISTS" },
    )) as Buffer;
    return decodeFlags(bitmap, items.length);
  }
}

/** The BF filter at `key`. The first add creates it with `options`. */
export class BloomFilter extends Filter {
  constructor(client: RedisClient, key: string, options: FilterOptions = {}) {
    super("BF", client, key, options);
  }
}

/** The CF filter at `key`, which can delete items. The first add creates it with `options`. */
export class CuckooFilter extends Filter {
  constructor(client: RedisClient, key: string, options: FilterOptions = {}) {
    super("CF", client, key, options);
  }

  protected override addBatch(items: Item[]): Promise<boolean[]> {
    // CF.BULKADD would add a second copy of a present item, which one delete would not remove.
    return this.insert("CF.INSERTNX", this.key, items);
  }

  /** Deletes `item`. Unless its `add` returned true, this can delete another item. */
  async delete(item: Item): Promise<boolean> {
    const args: Args = ["CF.DEL", this.key, ...collectItems([item]).map(encodeItem)];
    const reply = this.driver.send(this.key, args, { canResend: false });
    return Number(await reply.catch(ignoreNotFound)) === 1;
  }
}
