package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

type addKeyCommand struct {
	Identities []string `arg:"" optional:"" name:"identity" help:"A device's name, or an identity in keys.shared."`
	From       string   `placeholder:"FILE" help:"Take more names from a file, one a line; - is standard input."`
	Out        string   `placeholder:"FILE" help:"Write the keys to a new file, as lines of identity:hex, in place of showing them."`
	Replace    bool     `help:"Replace keys that exist, and end the connections that use them."`
	format
}

func (c addKeyCommand) Run(ctx context.Context, path configPath) error {
	added, err := interruptible(ctx, c.generate)
	if err != nil {
		return err
	}
	written := false
	file, err := editKeys(path, func(set keys.Set) error {
		for _, key := range added {
			if _, ok := set[key.Identity]; ok && !c.Replace {
				return fmt.Errorf("%q already has a key, so none was added; add --replace to give it a new one, which cuts off the device until it has that too", key.Identity)
			}
			set[key.Identity], _ = hex.DecodeString(key.Key)
		}
		// This comes first, so that no key is stored that nobody was told.
		err := c.writeOut(added)
		written = err == nil && c.Out != ""
		return err
	})
	if err != nil {
		if written {
			err = errors.Join(err, os.Remove(c.Out))
		}
		return err
	}
	// The keys are stored, so they are shown even if the gateway cannot be told.
	applied := path.applyCredentials(ctx, file, file.Keys.File)
	switch {
	case written && !c.JSON:
		_, err = fmt.Printf("Added %s, starting with %q. %s is the only copy for the devices; delete it once they have theirs.\n",
			words.Plural(len(added), "key"), added[0].Identity, c.Out)
	case len(c.Identities) == 1 && c.From == "":
		err = show(c.format, added[0], func(v view.View, key view.NewKey) { v.NewKey(key, file) })
	default:
		err = show(c.format, added, view.View.NewKeys)
	}
	return errors.Join(applied, err)
}

// generate makes a key for each name, in the order given.
func (c addKeyCommand) generate() (added []view.NewKey, err error) {
	listed, err := c.listed()
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for _, identity := range append(c.Identities, listed...) {
		if err := keys.CheckIdentity(identity); err != nil {
			return nil, err
		}
		if !seen[identity] {
			added = append(added, view.NewKey{Identity: identity, Key: hex.EncodeToString(keys.Generate())})
		}
		seen[identity] = true
	}
	if added == nil {
		return nil, errors.New("name the devices, or give a list of them with --from FILE")
	}
	return added, nil
}

func (c addKeyCommand) listed() ([]string, error) {
	path := c.From
	switch path {
	case "":
		return nil, nil
	case "-":
		path = "/dev/stdin"
	}
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	names, heading, err := keys.ParseNames(path, text)
	if heading != "" {
		fmt.Fprintf(os.Stderr, "%q is taken for a heading, and gets no key. If it is a device, give it as an argument.\n", heading)
	}
	return names, err
}

func (c addKeyCommand) writeOut(added []view.NewKey) error {
	if c.Out == "" {
		return nil
	}
	var lines strings.Builder
	view.To(&lines, &lines).NewKeys(added)
	out, err := os.OpenFile(c.Out, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and may hold the only copy of other keys; name a new file", c.Out)
	} else if err != nil {
		return err
	}
	_, err = out.WriteString(lines.String())
	if err := errors.Join(err, out.Sync(), out.Close()); err != nil {
		return errors.Join(err, os.Remove(c.Out))
	}
	return nil
}
