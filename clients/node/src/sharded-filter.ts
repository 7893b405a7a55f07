// A filter in many keys, in the format of the Python package.
//
// The filter's key holds its manifest, `<shardCount>:<version>`. An item belongs to the shard
// `crc32(item) % shardCount`, whose key is `<key>:<manifest>:<index>`. `bloomgate load --replace`
// changes the version and deletes the old shards, so a missing shard reloads the manifest.

import { crc32 } from "node:zlib";
import type { RedisClient } from "./driver.ts";
import { Filter, type FilterOptions } from "./filter.ts";
import type { Item } from "./items.ts";

const MAX_SHARD_COUNT = 16_384;

export interface ShardedFilterOptions extends FilterOptions {
  /** The number of keys. Without it, the filter must exist. */
  shardCount?: number;
}

function isValidShardCount(shardCount: number): boolean {
  return Number.isInteger(shardCount) && shardCount >= 1 && shardCount <= MAX_SHARD_COUNT;
}

export class ShardedBloomFilter extends Filter {
  readonly #shardCount: number | undefined;
  #manifest: string | undefined;

  constructor(client: RedisClient, key: string, options: ShardedFilterOptions = {}) {
    let { shardCount, capacity } = options;
    if (shardCount !== undefined && !isValidShardCount(shardCount)) {
      throw new RangeError(`shardCount must be from 1 to ${MAX_SHARD_COUNT}, got ${shardCount}`);
    }
    if (capacity !== undefined) {
      if (shardCount === undefined) throw new TypeError("capacity requires shardCount");
      // Shard sizes vary. With a margin of four standard deviations, few exceed it.
      const meanSize = capacity / shardCount;
      capacity = Math.ceil(meanSize + 4 * Math.sqrt(meanSize));
    }
    super("BF", client, key, { ...options, capacity });
    this.#shardCount = shardCount;
  }

  protected override queryBatch(items: Item[]): Promise<boolean[]> {
    return this.#executeOnShards(items, false);
  }

  protected override addBatch(items: Item[]): Promise<boolean[]> {
    return this.#executeOnShards(items, true);
  }

  #send(name: string, key: string, ...args: string[]): Promise<unknown> {
    return this.driver.send(key, [name, key, ...args], { canResend: true });
  }

  async #loadManifest(canCreate: boolean): Promise<string> {
    const value = await this.#send("GET", this.key);
    if (value === null) {
      this.#manifest = undefined;
      if (this.#shardCount === undefined) {
        throw new Error(`the filter "${this.key}" does not exist, and shardCount is not given`);
      }
      const manifest = `${this.#shardCount}:0`;
      if (!canCreate) return manifest;
      await this.#send("SETNX", this.key, manifest);
      return this.#loadManifest(canCreate);
    }
    const manifest = String(value);
    const storedCount = Number(/^(\d+):./.exec(manifest)?.[1]);
    if (!isValidShardCount(storedCount)) {
      throw new Error(`"${this.key}" holds a string that is not a sharded filter's manifest`);
    }
    if (!this.#manifest && storedCount !== (this.#shardCount ?? storedCount)) {
      throw new RangeError(
        `the filter "${this.key}" has ${storedCount} shards, but shardCount is ${this.#shardCount}`,
      );
    }
    return (this.#manifest = manifest);
  }

  async #executeOnShards(items: Item[], isAdd: boolean): Promise<boolean[]> {
    const manifest = this.#manifest ?? (await this.#loadManifest(isAdd));
    const shardCount = Number.parseInt(manifest);
    const indexesByShard = Map.groupBy(items.keys(), (index) => crc32(items[index]) % shardCount);
    const shards = await Promise.all(
      Array.from(indexesByShard, async ([shardIndex, indexes]) => {
        const key = `${this.key}:${manifest}:${shardIndex}`;
        const shardItems = indexes.map((index) => items[index]);
        const flags = await (isAdd
          ? this.addToExisting(key, shardItems)
          : this.#queryShard(key, shardItems));
        return { key, indexes, shardItems, flags };
      }),
    );
    const missingShards = shards.filter((shard) => !shard.flags);
    if (missingShards.length > 0 && (await this.#loadManifest(isAdd)) !== manifest) {
      return this.#executeOnShards(items, isAdd);
    }
    if (isAdd && missingShards.length > 0) {
      await Promise.all(
        missingShards.map(async (shard) => {
          shard.flags = await this.createAndAdd(shard.key, shard.shardItems);
        }),
      );
      // A shard that was created after a replacement would hide that replacement from this object.
      if ((await this.#loadManifest(isAdd)) !== manifest) {
        await Promise.all(missingShards.map((shard) => this.#send("UNLINK", shard.key)));
        return this.#executeOnShards(items, isAdd);
      }
    }
    const results = items.map(() => false);
    for (const { indexes, flags } of shards) {
      flags?.forEach((flag, position) => (results[indexes[position]] = flag));
    }
    return results;
  }

  /** Returns undefined if the shard is missing. */
  async #queryShard(key: string, items: Item[]): Promise<boolean[] | undefined> {
    const [flags, keyCount] = await Promise.all([
      this.sendBulk("BULKEXISTS", key, items),
      this.#send("EXISTS", key),
    ]);
    return Number(keyCount) ? flags : undefined;
  }
}
