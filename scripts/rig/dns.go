package rig

import (
	"net"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// DNSAnswer is how a name server treats every query.
type DNSAnswer struct {
	Addresses  []string
	Delay      time.Duration
	IgnoreAAAA bool
	Dead       bool // it takes queries, and answers none
}

// NameServer gives the same addresses for any name.
type NameServer struct {
	mu     sync.Mutex
	answer DNSAnswer
}

// StartNameServer listens on port 53 of one of a host's addresses.
func StartNameServer(t T, h *Host, ip string, answer DNSAnswer) *NameServer {
	t.Helper()
	var socket net.PacketConn
	Check(t, h.Do(func() (err error) {
		socket, err = net.ListenPacket("udp", net.JoinHostPort(ip, "53"))
		return err
	}))
	t.Cleanup(func() { _ = socket.Close() })
	s := &NameServer{answer: answer}
	go func() {
		for packet := make([]byte, 2048); ; {
			n, client, err := socket.ReadFrom(packet)
			if err != nil {
				return
			}
			reply, delay := s.reply(packet[:n])
			if reply != nil {
				time.AfterFunc(delay, func() { _, _ = socket.WriteTo(reply, client) })
			}
		}
	}()
	return s
}

// Set changes the answer.
func (s *NameServer) Set(answer DNSAnswer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

func (s *NameServer) reply(query []byte) ([]byte, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var m dnsmessage.Message
	err := m.Unpack(query)
	if err != nil || len(m.Questions) != 1 || s.answer.Dead || s.answer.IgnoreAAAA && m.Questions[0].Type == dnsmessage.TypeAAAA {
		return nil, 0
	}
	q := m.Questions[0]
	m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
	for _, text := range s.answer.Addresses {
		header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 1}
		switch addr := netip.MustParseAddr(text); {
		case addr.Is4() && q.Type == dnsmessage.TypeA:
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}})
		case addr.Is6() && q.Type == dnsmessage.TypeAAAA:
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: addr.As16()}})
		}
	}
	reply, _ := m.Pack() // nil if it fails
	return reply, s.answer.Delay
}

// UsingNameServers returns a GatewayOptions.Wrapper that gives the gateway a resolv.conf of its own.
func UsingNameServers(t T, ips ...string) []string {
	text := ""
	for _, ip := range ips {
		text += "nameserver " + ip + "\n"
	}
	file := WriteFile(t, filepath.Join(TempDir(t), "resolv.conf"), text)
	return []string{"unshare", "--mount", "--propagation=private", "sh", "-c", `mount --bind "$0" /etc/resolv.conf && exec "$@"`, file}
}
