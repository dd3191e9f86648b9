package weir

import "weir/internal/abi"

// An OldEntry is one entry of a store, as an earlier [StateVersion] left it. It stays as it is
// unless its value is changed or it is deleted, and always keeps its key and its age.
type OldEntry struct {
	// Store is the name of its store.
	Store string
	// Version is the state version that wrote it, which may be any earlier one.
	Version int
	Key     []byte
	// Value is as a [BytesStore] has it.
	Value []byte

	isDeleted bool
}

// JSON decodes the value of a [JSONStore] into target, which is a pointer.
func (e *OldEntry) JSON(target any) error {
	if err := decode(e.Value, target); err != nil {
		return Errorf("the stored value is not the JSON expected: %w", err)
	}
	return nil
}

// SetJSON changes the value to the JSON of value.
func (e *OldEntry) SetJSON(value any) error {
	return setJSON(&e.Value, value)
}

// Delete removes the entry from its store.
func (e *OldEntry) Delete() { e.isDeleted = true }

func migrateAll(migrate func(*OldEntry) error, entries abi.Entries) (values abi.Strings, kept []bool, err error) {
	keys := entries.Keys.Split()
	for i, value := range entries.Values.Split() {
		entry := OldEntry{Store: entries.Store, Version: int(entries.FromVersion), Key: keys[i], Value: value}
		if err = migrate(&entry); err == nil && entry.Value == nil && !entry.isDeleted {
			err = errNullValue()
		}
		if err != nil {
			return values, kept, explain(err, migrate)
		}
		values.Append(entry.Value)
		kept = append(kept, !entry.isDeleted)
	}
	return values, kept, nil
}
