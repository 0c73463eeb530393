//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestInterruptEndsACommandThatWaitsForInput(t *testing.T) {
	t.Parallel()
	g := rig.NewGateway(t, rig.GatewayOptions{Config: "[[listener]]\naddress = '127.0.0.1:1'\nsecurity = 'plain'\npassword_file = 'users'"})
	for i, command := range []string{"key add --from -", "key import /dev/stdin", "user add hub --password-stdin", "config set --from /dev/stdin", "restore -"} {
		path := filepath.Join(g.Dir, fmt.Sprint("input-", i))
		rig.Check(t, syscall.Mkfifo(path, 0o600))
		input, err := os.OpenFile(path, os.O_RDWR, 0)
		rig.Check(t, err)
		defer input.Close()
		run := g.Command(strings.Fields(command)...)
		run.Args = append([]string{"sh", "-c", `exec "$@" <"$0"`, path}, run.Args...)
		p := rig.Start(t, run)

		// Once it has taken the first byte, it is waiting for more.
		_, err = input.WriteString("\x1f")
		rig.Check(t, err)
		rig.Eventually(t, command+" to read", func() bool {
			unread, err := unix.IoctlGetInt(int(input.Fd()), unix.TIOCINQ)
			return err == nil && unread == 0
		})
		p.Signal(syscall.SIGINT)
		if result := p.Wait(); result.Code != 1 || !strings.Contains(result.Stderr, "interrupted") {
			t.Errorf("%s: %+v", command, result)
		}
	}
}
