/* A TLS client as a pipe: standard input goes to a port on loopback, and what
 * comes back goes to standard output.
 *
 * usage: client PORT IDENTITY HEXKEY [what the library's own file adds]
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { AGAIN = -1 };

static const char *identity;
static unsigned char key[32];
static size_t key_len;

/* Each library supplies these. Reads and writes return a count or AGAIN. */
static void tls_connect(int fd, char **more_args);
static int tls_read(unsigned char *buf, size_t len);
static int tls_write(const unsigned char *buf, size_t len);

static void fail(const char *step, int code) {
	fprintf(stderr, "%s failed: %d\n", step, code);
	exit(1);
}

static void pump(int fd) {
	unsigned char buf[1024];
	struct pollfd inputs[] = {{0, POLLIN, 0}, {fd, POLLIN, 0}}, room = {fd, POLLOUT, 0};
	for (;;) {
		poll(inputs, 2, -1);
		for (int n; (n = tls_read(buf, sizeof buf)) != AGAIN;) {
			/* As in devices' firmware, a read of nothing is the end. */
			if (n == 0) fail("read", 0);
			if (write(1, buf, n) != n) fail("output", n);
		}
		if (!inputs[0].revents) continue;
		int len = read(0, buf, sizeof buf);
		if (len <= 0) return;
		for (int sent = 0; sent < len;) {
			int n = tls_write(buf + sent, len - sent);
			if (n == AGAIN) poll(&room, 1, -1);
			else sent += n;
		}
	}
}

int main(int argc, char **argv) {
	if (argc < 4) fail("arguments", argc);
	identity = argv[2];
	while (key_len < sizeof key && sscanf(argv[3] + 2 * key_len, "%2hhx", key + key_len) == 1) key_len++;

	struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[1])), .sin_addr = {htonl(INADDR_LOOPBACK)}};
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(fd, (struct sockaddr *)&to, sizeof to) != 0) fail("connect", -1);
	tls_connect(fd, argv + 4);
	fcntl(fd, F_SETFL, O_NONBLOCK);
	pump(fd);
	return 0;
}
