package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/passwords"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
	"github.com/pulsegate/pulsegate/edge/login"
)

type userCommand struct {
	Add    addUserCommand    `cmd:"" help:"Make a password for a user, and print it once."`
	List   listUsersCommand  `cmd:"" help:"List the users. No password or hash is shown."`
	Revoke revokeUserCommand `cmd:"" help:"Remove users, and end their connections."`
}

type addUserCommand struct {
	User          string `arg:"" help:"The user name."`
	PasswordStdin bool   `help:"Read the password from standard input, in place of making one."`
	File          string `type:"path" placeholder:"FILE" help:"Which password file, if the listeners have several."`
	Replace       bool   `help:"Replace the present password, and end the connections that use it."`
	format
}

func (c addUserCommand) Run(ctx context.Context, path configPath) error {
	if err := mosquitto.CheckName(c.User); err != nil {
		return fmt.Errorf("%q cannot name a user: %w", c.User, err)
	}
	file, files, err := passwordFiles(path)
	if err != nil {
		return err
	}
	if c.File == "" && len(files) == 1 {
		c.File = files[0]
	}
	if !slices.Contains(files, c.File) {
		return fmt.Errorf("give --file with one of the listeners' password files: %s", strings.Join(files, ", "))
	}
	generated, hash, err := c.password(ctx)
	if err != nil {
		return err
	}
	if filepath.Dir(c.File) == file.StateDir {
		err = os.MkdirAll(file.StateDir, config.StateDirMode)
	}
	if err == nil {
		err = passwords.Add(c.File, file.StateDir, c.User, hash, c.Replace)
	}
	if errors.Is(err, passwords.ErrExists) {
		return fmt.Errorf("%q already has a password; add --replace to give it a new one, which cuts off its devices until they have that too", c.User)
	}
	if err != nil {
		return needsRoot(err)
	}
	// The password is stored, so it is shown even if the gateway cannot be told.
	applied := path.applyCredentials(ctx, file, c.File)
	return errors.Join(applied, show(c.format, view.NewUser{User: c.User, Password: generated}, view.View.NewUser))
}

// password returns no text for one that the operator has chosen.
func (c addUserCommand) password(ctx context.Context) (generated string, hash login.Hash, err error) {
	if !c.PasswordStdin {
		return passwords.Generate()
	}
	chosen, err := readPassword(ctx)
	if err == nil {
		hash, err = passwords.Hash(chosen)
	}
	return "", hash, err
}

// readPassword takes all of standard input, or on a terminal one line.
func readPassword(ctx context.Context) (string, error) {
	if term.IsTerminal(int(os.Stdin.Fd())) {
		typed, err := askSecret(ctx, os.Stdin, os.Stderr, "Password: ")
		return string(typed), err
	}
	piped, err := io.ReadAll(io.LimitReader(interruptibleStream(ctx, os.Stdin), math.MaxUint16)) // all that CONNECT can carry
	return textfile.SecretIn(strings.TrimPrefix(string(piped), "\ufeff")), err
}

type listUsersCommand struct{ format }

func (c listUsersCommand) Run(_ context.Context, path configPath) error {
	_, files, err := passwordFiles(path)
	if err != nil {
		return err
	}
	list := []view.User{}
	for _, file := range files {
		users, err := passwords.Read(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return needsRoot(err)
		}
		for _, name := range slices.Sorted(maps.Keys(users)) {
			list = append(list, view.User{User: name, Hash: users[name].Scheme(), File: file})
		}
	}
	return show(c.format, list, view.View.Users)
}

type revokeUserCommand struct {
	Users []string `arg:"" name:"user" help:"Whom to remove, from every password file."`
}

func (c revokeUserCommand) Run(ctx context.Context, path configPath) error {
	file, files, err := passwordFiles(path)
	if err != nil {
		return err
	}
	users := slices.Compact(slices.Sorted(slices.Values(c.Users)))
	err = needsRoot(passwords.Revoke(files, file.StateDir, users))
	return path.finishRevocation(ctx, file, files, err, len(users), "user")
}

func passwordFiles(path configPath) (*config.File, []string, error) {
	file, err := config.Locate(string(path))
	if err != nil {
		return nil, nil, err
	}
	files := file.PasswordFiles()
	if len(files) == 0 {
		return nil, nil, fmt.Errorf("no [[listener]] in %s has a password_file; add password_file = %q to one", path, filepath.Join(file.StateDir, "users"))
	}
	return file, files, nil
}
