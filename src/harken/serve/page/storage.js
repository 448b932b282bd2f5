// Each card's record in IndexedDB. Its audio never changes, so that is stored separately.
const finished = (request) => new Promise((resolve, reject) => {
  request.onsuccess = request.oncomplete = () => resolve(request.result);
  request.onerror = request.onabort = () => reject(request.error);
});
const opening = indexedDB.open("harken", 1);
opening.onupgradeneeded = () => ["records", "audio"].forEach((name) => opening.result.createObjectStore(name));
const database = finished(opening);

async function change(names, action) {
  const transaction = (await database).transaction(names, "readwrite");
  names.forEach((name) => action(transaction.objectStore(name)));
  await finished(transaction);
}

export const put = (name, id, value) => change([name], (store) => store.put(value, id));
export const remove = (id) => change(["records", "audio"], (store) => store.delete(id));

const reading = async (name) => (await database).transaction(name).objectStore(name);
export const audioOf = async (id) => finished((await reading("audio")).get(id));

export async function stored() {
  const records = await finished((await reading("records")).getAll());
  return Promise.all(records.map(async (record) => [record, await audioOf(record.id)]));
}
