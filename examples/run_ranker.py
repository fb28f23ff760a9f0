from kgd.training.ranker import train_ranker

if __name__ == "__main__":
    train_ranker()
