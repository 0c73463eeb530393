package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
)

type keyCommand struct {
	Add    addKeyCommand     `cmd:"" help:"Make keys for devices, and show them once."`
	List   listKeysCommand   `cmd:"" help:"List the identities that have keys. No key is shown."`
	Revoke revokeKeyCommand  `cmd:"" help:"Remove keys, and end their connections."`
	Import importKeysCommand `cmd:"" help:"Add the keys in a Mosquitto psk_file."`
}

type listKeysCommand struct{ format }

func (c listKeysCommand) Run(_ context.Context, path configPath) error {
	file, err := config.Locate(string(path))
	if err != nil {
		return err
	}
	set, err := keys.Load(file.Keys.File)
	if err != nil {
		return needsRoot(err)
	}
	list := []view.Key{}
	for _, identity := range slices.Sorted(maps.Keys(set)) {
		list = append(list, view.Key{Identity: identity, Bits: 8 * len(set[identity]), Shared: slices.Contains(file.Keys.Shared, identity)})
	}
	return show(c.format, list, view.View.Keys)
}

type revokeKeyCommand struct {
	Identities []string `arg:"" name:"identity" help:"Whose keys to remove."`
}

func (c revokeKeyCommand) Run(ctx context.Context, path configPath) error {
	identities := slices.Compact(slices.Sorted(slices.Values(c.Identities)))
	file, err := editKeys(path, func(set keys.Set) error {
		for _, identity := range identities {
			if _, ok := set[identity]; !ok {
				return fmt.Errorf("%q has no key, so nothing was revoked; `pulsegate key list` shows who has one", identity)
			}
			delete(set, identity)
		}
		return nil
	})
	if file == nil {
		return err
	}
	return path.finishRevocation(ctx, file, []string{file.Keys.File}, err, len(identities), "key")
}

type importKeysCommand struct {
	File    string `arg:"" help:"Lines of identity:hex."`
	Replace bool   `help:"Replace the keys of identities that have different ones."`
}

func (c importKeysCommand) Run(ctx context.Context, path configPath) error {
	incoming, err := interruptible(ctx, func() (keys.Set, error) { return keys.Read(c.File) })
	if err != nil {
		return err
	}
	if len(incoming) == 0 {
		return fmt.Errorf("%s holds no keys; expected lines of identity:hex", c.File)
	}
	var changed int
	file, err := editKeys(path, func(set keys.Set) error {
		for _, identity := range slices.Sorted(maps.Keys(incoming)) {
			if err := keys.CheckIdentity(identity); err != nil {
				return fmt.Errorf("%s: %w; nothing was imported", c.File, err)
			}
			old, had := set[identity]
			if bytes.Equal(old, incoming[identity]) {
				continue
			}
			if had && !c.Replace {
				return fmt.Errorf("%q already has a different key, so nothing was imported; add --replace to take the new one", identity)
			}
			set[identity] = incoming[identity]
			changed++
		}
		return nil
	})
	if err == nil {
		err = path.applyCredentials(ctx, file, file.Keys.File)
	}
	if err == nil {
		fmt.Printf("Imported %s; %s already here.\n", words.Plural(changed, "key"), words.Count(len(incoming)-changed))
		if note := incoming.LeadingZerosNote(); note != "" {
			fmt.Println(words.Hang("", note))
		}
	}
	return err
}

func editKeys(path configPath, change func(keys.Set) error) (*config.File, error) {
	file, err := config.Locate(string(path))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(file.StateDir, config.StateDirMode); err != nil {
		return nil, needsRoot(err)
	}
	return file, needsRoot(keys.Edit(file.Keys.File, file.StateDir, change))
}
